"""The JSON of a response, whole or as numbered events. Both come from the same steps."""

import secrets
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, count

import msgspec

from ..logprobs import Labels
from ..replies import INLINE_ENTRIES, PIECES_PER_WRITE, Json, without_line_breaks
from ..run import Run
from ..vocabulary import Vocabulary
from .output import Output

_encode = msgspec.json.Encoder().encode


class ResponseReply:
    def __init__(self, run: Run, vocabulary: Vocabulary, settings: Json) -> None:
        self.run = run
        self.behind = False  # the last call of `events` left some for the next
        self.done = False  # it has given the last event
        (self._generation,) = run.generations
        job, sampling = run.job, self._generation.request.sampling
        scored = job.logprobs is not None
        self._output = Output(Labels(vocabulary, job.labels_are_ids) if scored else None)
        self._numbers = count()
        self._opening: Json = {
            "id": f"resp_{secrets.token_hex(16)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": job.model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            **settings,
        }

    def whole(self) -> Json:
        """For a run that has ended."""
        steps = chain.from_iterable(map(self._output.add, self._generation.take()))
        (last,) = deque(chain(steps, self._closing()), maxlen=1)
        response: Json = last["response"]
        return response

    def is_long(self) -> bool:
        """Whether `whole` would hold up other streams."""
        return self.run.completion_tokens * (1 + (self.run.job.logprobs or 0)) > INLINE_ENTRIES

    def opening_events(self) -> bytes:
        return self._numbered(
            {"type": kind, "response": self._opening}
            for kind in ("response.created", "response.in_progress")
        )

    def events(self) -> bytes:
        """Those that are ready, up to a bound; at the end, the closing ones too."""
        pieces = self._generation.take(PIECES_PER_WRITE)
        self.behind = self._generation.has_pieces()
        self.done = self.run.ended and not self.behind
        steps = chain.from_iterable(map(self._output.add, pieces))
        return self._numbered(chain(steps, self._closing()) if self.done else steps)

    def _closing(self) -> Iterator[Json]:
        ending: Json
        if error := self.run.error:
            # The reference has these fields flat, and OpenAI's SDK raises only if they are nested.
            flat = {"message": str(error), "param": error.param, "code": error.code}
            yield {"type": "error", **flat, **error.body()}
            for item in self._output.items[-1:]:
                item.status = "incomplete"
            ending = {"status": "failed", "error": {"code": "server_error", "message": str(error)}}
        elif self._generation.finish_reason == "length":
            yield from self._output.close("incomplete")
            ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        else:
            yield from self._output.close("completed")
            ending = {"status": "completed", "completed_at": int(time.time())}
        output = [item.json() for item in self._output.items]
        response = self._opening | ending | {"output": output, "usage": self._usage()}
        yield {"type": f"response.{ending['status']}", "response": response}

    def _usage(self) -> Json:
        run, generation = self.run, self._generation
        cache = {"cached_tokens": generation.cached_tokens, "cache_write_tokens": 0}
        return {
            "input_tokens": run.prompt_tokens,
            "input_tokens_details": cache,
            "output_tokens": run.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": generation.reasoning_tokens},
            "total_tokens": run.prompt_tokens + run.completion_tokens,
        }

    def _numbered(self, events: Iterable[Json]) -> bytes:
        chunks = []
        for event in events:
            event["sequence_number"] = next(self._numbers)
            chunks.append(b"event: %b\ndata: %b\n\n" % (event["type"].encode(), _encode(event)))
        data = b"".join(chunks)
        return data if data.isascii() else without_line_breaks(data)
