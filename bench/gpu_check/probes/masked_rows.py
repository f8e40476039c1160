"""Rows of logits whose requests have masks, for the probes of the sampler."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from ....ringbuf.mask import mask_bytes
from ..batch import MaskSlot
from .sampling_rows import CUTS, Row, RowMaker

WAYS: list[dict[str, Any]] = [{"temperature": 0.0}, {}, {"top_k": 40, "top_p": 0.9}]


def masked(row: Row, allowed: Collection[int], tag_error: int = 0) -> Row:
    run, logits = row
    return replace(run, mask=MaskSlot(allowed, tag_error)), logits


def with_every_rule(make: RowMaker) -> Iterator[Row]:
    for cut, count in product([*WAYS, *CUTS[2::3]], (3, make.vocab // 2)):
        allowed = make.random.sample(range(make.vocab), count)
        row = masked(make.with_every_rule(logprobs=3, **cut), allowed)
        yield make.at_cut_off(row)[0] if row[0].sampling.temperature else row


def extremes(make: RowMaker) -> Iterator[Row]:
    for way, token in zip(
        [*WAYS, {"temperature": 1e30}], (0, 31, 256, make.vocab - 1), strict=True
    ):
        run, logits = make.row(**way)
        biases = dict.fromkeys(make.likeliest(logits, 3), math.inf) | {token: -math.inf}
        yield masked((replace(run, biases=biases), logits), [token])
        run, logits = make.with_every_rule(**way)  # its min_tokens bans the stop ids
        yield masked((run, logits), run.stop_ids)
        yield masked((run, logits), [*run.stop_ids, token])


def late_or_empty(make: RowMaker) -> Iterator[Row]:
    padding = range(make.vocab, 8 * mask_bytes(make.vocab))
    for way, tag_error in zip(WAYS, (1, 1 << 32, 1 << 63), strict=True):
        row = make.row(logprobs=2, **way)
        yield from (masked(row, range(make.vocab), tag_error), row, masked(row, padding))
    run, _ = make.row(None, 5, logprobs=2)  # the rows before its last need no mask
    yield masked((replace(run, start=0, count=5, logit_rows=4), make.logits(rows=4)), [], 1)


def typical(make: RowMaker) -> Iterator[Row]:
    yield masked(make.row(temperature=0.8), make.random.sample(range(make.vocab), 900))
