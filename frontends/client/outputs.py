"""Makes a `Result` of a run that has ended, from the same pieces as an HTTP reply."""

from typing import Any, cast

from ...ringbuf.records import Token
from ..logprobs import Labels
from ..pieces import Piece, gather
from ..run import Run
from ..vocabulary import Vocabulary
from .results import Logprob, Output, Result, ToolCall, Usage


def result_of(run: Run, vocabulary: Vocabulary, given: object) -> Result:
    request = run.job.prompts[0].request
    labels = None if run.job.logprobs is None else Labels(vocabulary, are_ids=False)
    choices = [(generation.take(), generation.finish_reason) for generation in run.generations]
    prompt_logprobs = None
    if labels and request.score_prompt:
        scored = [piece.token for piece in choices[0][0] if piece.token and not piece.generated]
        prompt_logprobs = (None, *(_logprob(token, labels) for token in scored[1:]))
    return Result(
        prompt=given if isinstance(given, str) else None,
        prompt_token_ids=tuple(request.prompt),
        prompt_logprobs=prompt_logprobs,
        outputs=tuple(_output(pieces, reason, labels) for pieces, reason in choices),
        usage=Usage(
            prompt_tokens=run.prompt_tokens,
            completion_tokens=run.completion_tokens,
            cached_tokens=run.generations[0].cached_tokens,
            reasoning_tokens=sum(generation.reasoning_tokens for generation in run.generations),
        ),
    )


def _output(pieces: list[Piece], finish_reason: str | None, labels: Labels | None) -> Output:
    message = gather(pieces)
    tokens = [piece.token for piece in pieces if piece.token and piece.generated]
    return Output(
        text=message.content,
        token_ids=tuple(token.id for token in tokens),
        finish_reason=cast(Any, finish_reason),
        logprobs=tuple(_logprob(token, labels) for token in tokens) if labels else None,
        tool_calls=tuple(
            ToolCall(id=call.id, name=call.name, arguments=call.arguments) for call in message.calls
        ),
        reasoning=message.reasoning,
    )


def _logprob(token: Token, labels: Labels) -> Logprob:
    def entry(id: int, logprob: float, top: tuple[Logprob, ...] = ()) -> Logprob:
        return Logprob(token_id=id, token=labels.of(id), logprob=logprob, top_logprobs=top)

    return entry(token.id, token.logprob, tuple(entry(*other) for other in token.alternatives))
