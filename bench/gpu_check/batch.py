"""Describes one step's work, and spells it out in the words that the scheduler would write."""

import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, takewhile

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from ..._native import ffi, lib
from ...gpu_runtime.capacity import blocks_for
from ...kernels.step import Bucket
from ...ringbuf.mask import mask_bytes
from ...ringbuf.records import (
    BLOCK_TOKENS,
    MAX_LOGIT_BIASES,
    MAX_STOP_IDS,
    MAX_TOP_LOGPROBS,
    Sampling,
)

# In every word that the scheduler has not written. As an index it is far out of any range.
UNWRITTEN = 0x7F7F7F7F
SPARE_SEATS = SPARE_BLOCKS = 2
LOGPROB_WORDS = ffi.sizeof("HlLogprob") // 4
BIAS_WORDS = ffi.sizeof("HlBias") // 4
SAMPLING_WORDS = ffi.sizeof("HlSampling") // 4
MASK_OWNER = 0x9ABCDEF0  # negative as a signed word
GREEDY = Sampling(seed=0, temperature=0.0)

Words = NDArray[np.int32]


@dataclass(frozen=True)
class MaskSlot:
    """What a frontend has written for a run's next token."""

    allowed: Collection[int]  # may include the bits that follow the vocabulary's
    tag_error: int = 0  # the bits in which its tag differs from the right one

    def words(self, position: int, vocab_size: int) -> Words:
        flags = np.zeros(8 * mask_bytes(vocab_size), bool)
        flags[list(self.allowed)] = True
        tag = (MASK_OWNER << 32 | position) ^ self.tag_error
        head = tag.to_bytes(lib.HL_MASK_ALIGNMENT, "little")
        return np.frombuffer(head + np.packbits(flags, bitorder="little").tobytes(), np.int32)


@dataclass(frozen=True, kw_only=True)
class Run:
    """A sequence: those tokens of one seat that are in the step."""

    count: int = 1
    start: int = 0  # the first token's position; those before it are in the KV pool
    logit_rows: int = 1  # for its last tokens
    tokens: Sequence[int] = ()  # all that its seat knows; by default start + count random ones
    drafted: int = 0  # the last of those tokens, which its seat's length leaves out
    prompt_tokens: int | None = None  # by default all of them
    blocks: Sequence[int] = ()  # by default scattered over the pool
    sampling: Sampling = GREEDY
    stop_ids: Sequence[int] = ()
    biases: Mapping[int, float] = field(default_factory=dict)
    mask: MaskSlot | None = None


class Batch:
    """`runs` has every run's tokens and blocks filled in, and `seats` has each run's seat."""

    def __init__(
        self,
        runs: Iterable[Run],
        *,
        vocab_size: int = 256,
        decodes: int | None = None,  # by default, all the leading runs of one token
        max_length: int | None = None,
        seed: int = 0,
    ) -> None:
        draw = random.Random(seed)
        known = [
            replace(r, tokens=r.tokens or draw.choices(range(vocab_size), k=r.start + r.count))
            for r in runs
        ]
        self.runs = _with_blocks(known, draw)
        self.seats = draw.sample(range(len(known) + SPARE_SEATS), len(known))
        self.vocab_size = vocab_size
        self.max_length = max_length or max((len(run.tokens) for run in known), default=0) + 1
        self.pool_blocks = max((max(run.blocks) for run in self.runs), default=0) + 1
        self.first_tokens = [0, *accumulate(run.count for run in known)]
        self.tokens = self.first_tokens.pop()
        self.logit_rows = sum(run.logit_rows for run in known)
        singles = len(list(takewhile(lambda run: run.count == 1, known)))
        self.decodes = singles if decodes is None else decodes

    def bucket(self) -> Bucket:
        """One of 16, 64, 256 and so on that holds it."""
        tokens = next(4**n for n in range(2, 16) if 4**n >= self.tokens)
        return Bucket(tokens, tokens, tokens, decode_only=self.decodes == len(self.runs))

    def words(self, bucket: Bucket, mask_addresses: Sequence[int] = ()) -> dict[str, Words]:
        """Each field of a SchedulerView. A table has two dimensions."""
        runs = self.runs
        places = [(run, p) for run in runs for p in range(run.start, run.start + run.count)]
        rows = [
            (first + index, seat)
            for run, first, seat in zip(runs, self.first_tokens, self.seats, strict=True)
            for index in range(run.count - run.logit_rows, run.count)
        ]
        token_seats = np.repeat(self.seats, [run.count for run in runs]).tolist()
        top_words = MAX_TOP_LOGPROBS * LOGPROB_WORDS
        return {
            "sequences": _padded([len(runs)], 1),
            "decodes": _padded([self.decodes], 1),
            "tokens": _padded([self.tokens], 1),
            "decode_tokens": _padded([sum(run.count for run in runs[: self.decodes])], 1),
            "logit_rows": _padded([self.logit_rows], 1),
            "seat": _padded(self.seats, bucket.sequences),
            "first_token": _padded(self.first_tokens, bucket.sequences),
            "token_count": _padded([run.count for run in runs], bucket.sequences),
            "token_id": _padded([run.tokens[p] for run, p in places], bucket.tokens),
            "token_seat": _padded(token_seats, bucket.tokens),
            "position": _padded([p for _, p in places], bucket.tokens),
            "kv_block": _padded([r.blocks[p // BLOCK_TOKENS] for r, p in places], bucket.tokens),
            "row_token": _padded([token for token, _ in rows], bucket.logit_rows),
            "row_seat": _padded([seat for _, seat in rows], bucket.logit_rows),
            "chosen": _padded([], bucket.logit_rows * LOGPROB_WORDS),
            "alternatives": np.full((bucket.logit_rows, top_words), UNWRITTEN, np.int32),
            **self._seat_words(mask_addresses or [0] * len(runs)),
        }

    def _seat_words(self, mask_addresses: Sequence[int]) -> dict[str, Words]:
        def table(width: int, rows: Iterable[Sequence[int]]) -> Words:
            words = np.full((len(self.runs) + SPARE_SEATS, width), UNWRITTEN, np.int32)
            for seat, row in zip(self.seats, rows, strict=True):
                words[seat, : len(row)] = row
            return words

        def column(values: Iterable[int]) -> Words:
            return table(1, ([value] for value in values)).ravel()

        runs = self.runs
        return {
            "prompt_tokens": column(run.prompt_tokens or len(run.tokens) for run in runs),
            "length": column(len(run.tokens) - run.drafted for run in runs),
            "sampling": table(SAMPLING_WORDS, map(_sampling_words, runs)).ravel(),
            "stop_id_count": column(len(run.stop_ids) for run in runs),
            "bias_count": column(len(run.biases) for run in runs),
            "mask": table(2, (_struct_words("uint64_t[]", [at]) for at in mask_addresses)).ravel(),
            "mask_owner": column(MASK_OWNER - 2**32 for _ in runs),
            "seat_tokens": table(self.max_length, (run.tokens for run in runs)),
            "blocks": table(blocks_for(self.max_length), (run.blocks for run in runs)),
            "stop_ids": table(MAX_STOP_IDS, (run.stop_ids for run in runs)),
            "biases": table(MAX_LOGIT_BIASES * BIAS_WORDS, map(_bias_words, runs)),
        }


def _with_blocks(runs: list[Run], draw: random.Random) -> list[Run]:
    stated = {block for run in runs for block in run.blocks}
    total = sum(blocks_for(len(run.tokens)) for run in runs) + SPARE_BLOCKS
    free = [block for block in draw.sample(range(total), total) if block not in stated]
    return [
        replace(run, blocks=run.blocks or [free.pop() for _ in range(blocks_for(len(run.tokens)))])
        for run in runs
    ]


def _padded(values: Sequence[int], size: int) -> Words:
    words = np.full(size, UNWRITTEN, np.int32)
    words[: len(values)] = values
    return words


def _sampling_words(run: Run) -> list[int]:
    fields = asdict(run.sampling)
    if run.sampling.logprobs is None:
        fields["logprobs"] = -1
    return _struct_words("HlSampling[]", [fields])


def _bias_words(run: Run) -> list[int]:
    return _struct_words("HlBias[]", list(run.biases.items()))


def _struct_words(kind: str, values: Sequence[object]) -> list[int]:
    return list(memoryview(ffi.buffer(ffi.new(kind, values))[:]).cast("i"))
