"""Rows of logits with their requests, for the probes of the sampler."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import torch

from ....ringbuf.records import MAX_LOGIT_BIASES, MAX_STOP_IDS, MAX_TOP_LOGPROBS, Sampling
from ..batch import Run
from .sampling_reference import aimed_at_cut_off

Row = tuple[Run, torch.Tensor]  # a sequence, and the logits of each of its rows
PENALTIES = {"repetition_penalty": 1.3, "presence_penalty": 0.4, "frequency_penalty": 0.15}
CUTS: list[dict[str, Any]] = [
    *({"top_k": k} for k in (1, 2, 40, 700)),
    *({"top_p": p} for p in (0.0, 0.3, 0.9, 0.99)),
    *({"min_p": p} for p in (0.02, 1.0)),
    {"top_k": 50, "top_p": 0.8, "temperature": 0.7},
    {"top_k": 600, "top_p": 0.95, "temperature": 3.0},
    {"top_k": 300, "top_p": 0.9, "min_p": 0.01},
    {"top_k": 5, "min_p": 0.001},
    {"top_p": 0.7, "min_p": 0.05},
    {"top_k": 50, "temperature": 0.05},
]


class RowMaker:
    """Seeded rows of `width` logits, of which the first `vocab` are tokens."""

    def __init__(self, vocab: int, width: int) -> None:
        self.vocab, self.width = vocab, width
        self.random = random.Random(vocab)
        self._generator = torch.Generator().manual_seed(vocab)

    def logits(self, spread: float = 2.5, rows: int = 1) -> torch.Tensor:
        return torch.randn(rows, self.width, generator=self._generator) * spread

    def row(self, logits: torch.Tensor | None = None, history: int = 24, /, **sampling: Any) -> Row:
        """Its history is of likely tokens, so that a penalty changes the outcome."""
        logits = self.logits() if logits is None else logits
        tokens = self.random.choices(self.likeliest(logits, 12), k=history)
        key = {"seed": self.random.getrandbits(64), "choice": self.random.getrandbits(32)}
        parameters = Sampling(**key | sampling)
        run = Run(start=history - 1, tokens=tokens, prompt_tokens=history // 2, sampling=parameters)
        return run, logits

    def likeliest(self, logits: torch.Tensor, count: int) -> list[int]:
        return logits[0, : self.vocab].topk(min(count, self.vocab)).indices.tolist()

    def at_cut_off(self, row: Row) -> list[Row]:
        """One that fails if a token too few is kept, and one that fails if a token too many is."""
        run, logits = row
        return [(aimed_at_cut_off(run, logits[0, : self.vocab], more), logits) for more in (0, 1)]

    def with_every_rule(self, history: int = 24, /, **sampling: Any) -> Row:
        run, logits = self.row(None, history, min_tokens=history, **PENALTIES | sampling)
        likely = self.likeliest(logits, 30)
        biases = {token: self.random.uniform(-3, 3) for token in likely[::2]}
        return replace(run, biases=biases, stop_ids=likely[:2]), logits


def greedy(make: RowMaker) -> Iterator[Row]:
    for peak, temperature in product((0, 255, 256, make.vocab - 1, make.vocab), (0.0, 9e-6)):
        logits = make.logits().index_fill(1, torch.tensor(peak), 30)
        yield make.row(logits, temperature=temperature, top_k=3)


def temperature(make: RowMaker) -> Iterator[Row]:
    for temperature, _ in product((2e-5, 0.3, 1.0, 2.0, 1e30), range(4)):
        yield make.row(temperature=temperature)


def logprobs(make: RowMaker) -> Iterator[Row]:
    for count, temperature in product((0, 1, 7, MAX_TOP_LOGPROBS), (0.0, 0.8)):
        yield make.row(logprobs=count, temperature=temperature)
    yield make.row(make.logits().sort().values, logprobs=MAX_TOP_LOGPROBS, top_p=0.9)


def given_tokens(make: RowMaker) -> Iterator[Row]:
    for known in (5, 7):  # the last row draws a token, or is given one too
        run, _ = make.with_every_rule(known, logprobs=3, top_k=9)
        yield replace(run, start=0, count=5, logit_rows=4), make.logits(rows=4)


def drafts(make: RowMaker) -> Iterator[Row]:
    """Its rows have equal logits, so only the draft and the position tell them apart."""
    for temperature in (0.0, 1.0):
        run, logits = make.row(temperature=temperature, frequency_penalty=50.0, min_tokens=10)
        first, *likely = make.likeliest(logits, 5)
        tokens = [*make.random.choices(range(make.vocab), k=20), *likely]
        run = replace(run, tokens=tokens, stop_ids=[first], drafted=4)
        yield replace(run, start=19, count=5, logit_rows=5), logits.repeat(5, 1)


def biases(make: RowMaker) -> Iterator[Row]:
    for count, temperature in product((1, 40, MAX_LOGIT_BIASES), (0.0, 1.0)):
        run, logits = make.row(temperature=temperature, logprobs=2)
        first, *others = make.likeliest(logits, count)
        biases = {token: make.random.uniform(-9, 9) for token in others}
        yield replace(run, biases=biases | {first: -100.0}), logits


def min_tokens(make: RowMaker) -> Iterator[Row]:
    for least, count in product((0, 12, 13, 2**32 - 1), (1, MAX_STOP_IDS)):
        run, logits = make.row(temperature=0.0, min_tokens=least)  # it has generated 12
        yield replace(run, stop_ids=make.likeliest(logits, count)), logits


def penalties(make: RowMaker) -> Iterator[Row]:
    values = [*PENALTIES.items(), ("repetition_penalty", 0.6), ("frequency_penalty", -0.01)]
    for (name, value), (history, shift) in product(values, [(9, 0), (24, -12), (1100, 0)]):
        for temperature in (0.0, 1.0):
            yield make.row(make.logits() + shift, history, temperature=temperature, **{name: value})


def truncation(make: RowMaker) -> Iterator[Row]:
    for cut, spread in product(CUTS, (0.3, 2.5)):
        yield from make.at_cut_off(make.row(make.logits(spread), **cut))


def ties(make: RowMaker) -> Iterator[Row]:
    for logits in (make.logits(1).round(), make.logits(0), make.logits().clamp(max=3)):
        yield make.row(logits, temperature=0.0, logprobs=MAX_TOP_LOGPROBS)
        for cut in ({"top_k": 3}, {"top_p": 0.21}, {"min_p": 1.0}, {"top_k": 30, "top_p": 0.43}):
            yield from (make.row(logits, **cut), *make.at_cut_off(make.row(logits, **cut)))


def together(make: RowMaker) -> Iterator[Row]:
    for cut in CUTS[2::2]:
        yield from make.at_cut_off(make.with_every_rule(logprobs=5, **cut))


def not_finite(make: RowMaker) -> Iterator[Row]:
    places = (0, 600, make.vocab - 1, make.width - 1)
    for value, place in zip((math.nan, math.inf, 2e30, -math.inf), places, strict=True):
        for sampling in ({"temperature": 0.0}, {"top_k": 5, "top_p": 0.9, "logprobs": 20}):
            run, logits = make.with_every_rule(**sampling)
            yield from ((run, logits.index_fill(1, torch.tensor(place), value)), (run, logits))


def nonsense(make: RowMaker) -> Iterator[Row]:
    names = ("temperature", "top_p", "min_p", *PENALTIES)
    for name, value in product(names, (math.nan, math.inf, -math.inf, -1.0, 0.0, 1e-42)):
        yield make.row(**{name: value})
    for top_k in (make.vocab - 1, make.vocab, 2**31, 2**32 - 1):
        yield make.row(top_k=top_k)
    for bias in (math.nan, math.inf, -math.inf):
        run, logits = make.row(top_p=0.9, logprobs=1)
        yield replace(run, biases=dict.fromkeys(make.likeliest(logits, 3), bias)), logits


def few_tokens(make: RowMaker) -> Iterator[Row]:
    for sampling in ({"temperature": 0.0}, {}, {"top_k": 2}, {"top_p": 0.5}):
        run, logits = make.row(logprobs=MAX_TOP_LOGPROBS, min_tokens=99, **sampling)
        yield from ((run, logits), (replace(run, stop_ids=range(make.vocab)), logits))


def typical(make: RowMaker) -> Iterator[Row]:
    yield make.row(temperature=0.0)
    yield make.row(temperature=0.8, logprobs=0)
    yield from make.at_cut_off(make.row(make.logits(4), top_p=0.9))
    yield make.with_every_rule(top_k=50, top_p=0.95, logprobs=3)
