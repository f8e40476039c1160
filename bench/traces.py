"""Recorded requests: when each came, how long it was, and which prefixes it shared."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .prompts import WORDS
from .trace_files import HASHED_TOKENS, read_records


class TracedRequest(NamedTuple):
    seconds: float  # since the first
    prompt_tokens: int
    output_tokens: int
    blocks: tuple[int, ...]  # a number for each run of `block_tokens`; equal runs have equal ones


@dataclass(frozen=True)
class Trace:
    requests: Sequence[TracedRequest]  # in the order of their arrival
    block_tokens: int = HASHED_TOKENS

    def sped_up(self, factor: float) -> "Trace":
        requests = [each._replace(seconds=each.seconds / factor) for each in self.requests]
        return replace(self, requests=requests)

    def shrunk(self, factor: int) -> "Trace":
        """Prompts and replies are that many times shorter, and share what they did."""
        if self.block_tokens % factor:
            raise ValueError(f"{factor} does not divide {self.block_tokens}")
        requests = [
            each._replace(
                prompt_tokens=math.ceil(each.prompt_tokens / factor),
                output_tokens=math.ceil(each.output_tokens / factor),
            )
            for each in self.requests
        ]
        return Trace(requests, self.block_tokens // factor)

    def tokens(self, request: TracedRequest, seed: int = 0) -> NDArray[np.uint32]:
        """Its prompt, as places in WORDS. Runs with another seed share nothing with it."""
        size = np.uint64(self.block_tokens)
        places = np.array(request.blocks, np.uint64)[:, None] * size + np.arange(size, dtype="u8")
        salt = _scramble(np.array([seed % 2**64], np.uint64))
        noise = _scramble(places.ravel()[: request.prompt_tokens] + salt)
        return (noise % np.uint64(len(WORDS))).astype(np.uint32)

    def text(self, request: TracedRequest, seed: int = 0) -> str:
        return " ".join([WORDS[place] for place in self.tokens(request, seed).tolist()])


def read_trace(path: str | Path, most_requests: int | None = None) -> Trace:
    """Of a Mooncake or an Azure file, or of its first records."""
    records = sorted(read_records(path, most_requests), key=lambda record: record.seconds)
    numbers: dict[Hashable, int] = {}
    requests = []
    for index, record in enumerate(records):
        count = math.ceil(record.prompt_tokens / HASHED_TOKENS)
        keys: list[Hashable] = [*record.hash_ids[:count]]
        keys += [(index, unshared) for unshared in range(len(keys), count)]
        blocks = tuple(numbers.setdefault(key, len(numbers)) for key in keys)
        seconds = record.seconds - records[0].seconds
        requests.append(TracedRequest(seconds, record.prompt_tokens, record.output_tokens, blocks))
    return Trace(requests)


def _scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output function of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
