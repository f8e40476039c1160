"""The JSON of a chat's reply: content, reasoning and tool calls."""

from collections.abc import Sequence

from .generation import Generation
from .logprobs import chat_logprobs
from .pieces import Call, Piece, gather
from .replies import Json, Reply
from .tools.deltas import CallArguments, CallStart, Reasoning


class ChatReply(Reply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"
    plain_text = b'"delta":{"content":', b"}"

    def whole(self) -> Json:
        return super().whole() | self._shared_prompt_ids()

    def opening_events(self) -> bytes:
        delta = {"role": "assistant", "content": ""}
        fields = {"delta": delta, "logprobs": None, "finish_reason": None}
        first, *others = self.run.generations
        events = [self._chunk(first, fields, 0, **self._shared_prompt_ids())]
        return b"".join(events + [self._chunk(other, fields, 0) for other in others])

    def _shared_prompt_ids(self) -> Json:
        prompt = self._job.prompts[0].request.prompt
        return {"prompt_token_ids": prompt} if self._job.returns_ids else {}

    def _reason(self, generation: Generation) -> str | None:
        legacy = self._job.legacy_calls and generation.finish_reason == "tool_calls"
        return "function_call" if legacy else generation.finish_reason

    def _whole_text(self, pieces: Sequence[Piece]) -> Json:
        whole = gather(pieces)
        content = (whole.content or None) if whole.calls else whole.content
        message = {"role": "assistant", "content": content, "refusal": None}
        calls = [_call(call) for call in whole.calls]
        return {"message": message | _reasoning(whole.reasoning) | self._calls(calls)}

    def _chunk_text(self, piece: Piece) -> Json:
        reasoning = ""
        calls: dict[int, Json] = {}  # clients expect an index once in a chunk
        for delta in piece.deltas or ():
            if isinstance(delta, Reasoning):
                reasoning += delta.text
            elif isinstance(delta, CallStart):
                calls[delta.index] = {"index": delta.index, **_call(Call(delta.id, delta.name, ""))}
            elif isinstance(delta, CallArguments):
                more = {"index": delta.index, "function": {"arguments": ""}}
                calls.setdefault(delta.index, more)["function"]["arguments"] += delta.text
        fields = _reasoning(reasoning) | self._calls(list(calls.values()))
        if piece.text or not fields:
            fields["content"] = piece.text
        return {"delta": fields}

    def _calls(self, calls: list[Json]) -> Json:
        if not calls:
            return {}
        legacy = self._job.legacy_calls
        return {"function_call": calls[0]["function"]} if legacy else {"tool_calls": calls}

    def _logprobs(self, pieces: Sequence[Piece]) -> Json:
        return chat_logprobs(pieces, self._labels)


def _reasoning(text: str) -> Json:
    """Clients read one name or the other."""
    return {"reasoning_content": text, "reasoning": text} if text else {}


def _call(call: Call) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}
