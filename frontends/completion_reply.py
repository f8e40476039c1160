"""The JSON of a completion's reply."""

from collections.abc import Sequence

from .generation import Generation
from .logprobs import completion_logprobs
from .pieces import Piece
from .replies import Json, Reply


class CompletionReply(Reply):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"
    plain_text = b'"text":', b""

    def _prompt_ids(self, generation: Generation) -> Json:
        return {"prompt_token_ids": generation.request.prompt}

    def _whole_text(self, pieces: Sequence[Piece]) -> Json:
        return {"text": "".join([piece.text for piece in pieces])}

    def _chunk_text(self, piece: Piece) -> Json:
        return {"text": piece.text}

    def _logprobs(self, pieces: Sequence[Piece]) -> Json:
        return completion_logprobs(pieces, self._labels)
