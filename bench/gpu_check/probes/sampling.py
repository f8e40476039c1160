"""The sampler: each rule alone, all together, and parameters that make no sense."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import torch

from ....gpu_runtime.cuda.driver import Gpu
from ....kernels.operations import Buffer, Rows, Sample
from ....kernels.sampling.launches import sample
from ....kernels.step import Bucket
from ....ringbuf.records import MAX_TOP_LOGPROBS
from ..batch import LOGPROB_WORDS, UNWRITTEN, Batch, MaskSlot, Run
from ..rig import Mismatch, Rig, compare
from . import masked_rows, sampling_rows
from .sampling_reference import MASK_MISSED, check_row
from .sampling_rows import Row, RowMaker

VOCAB, WIDTH = 1021, 1290  # the last slices have no tokens
MAX_LENGTH = 1280  # the same in every case, so that they share their kernels


def _check(gpu: Gpu, vocab: int, *steps: list[Row], width: int) -> float:
    """Runs the steps one after another, on the same scratch."""
    op = Sample(Buffer("logits", width, Rows.LOGITS))
    batches = [
        Batch([run for run, _ in rows], vocab_size=vocab, max_length=MAX_LENGTH) for rows in steps
    ]
    most = max(batch.tokens for batch in batches) + 1
    bucket = Bucket(most, most, most, decode_only=False)
    error = 0.0
    with Rig(gpu, batches[0], bucket=bucket) as first:
        for batch, rows in zip(batches, steps, strict=True):
            with Rig(gpu, batch, bucket=bucket) as rig:
                logits = torch.cat([torch.empty(0, width), *(logits for _, logits in rows)])
                first.put(op.logits, logits)
                rig.run(sample(op, replace(rig.step, memory=first)))
                error = max(error, _check_answers(rig, logits))
    return error


def _answers(rig: Rig) -> torch.Tensor:
    """For each of the bucket's rows, the words of the chosen token and then of the alternatives."""
    scheduler, rows = rig.step.scheduler, rig.step.bucket.logit_rows
    alternatives = rig.read(scheduler.alternatives.first, rows, MAX_TOP_LOGPROBS, LOGPROB_WORDS)
    return torch.cat([rig.read(scheduler.chosen, rows, 1, LOGPROB_WORDS), alternatives], 1)


def _check_answers(rig: Rig, logits: torch.Tensor) -> float:
    words, error = _answers(rig), 0.0
    if (words[len(logits) :] != UNWRITTEN).any():
        raise Mismatch("a row past the step's count was answered")
    rows = [
        (run, run.start + run.count - back)
        for run in rig.batch.runs
        for back in reversed(range(run.logit_rows))
    ]
    for index, (run, position) in enumerate(rows):
        if run.drafted:  # each row draws as if the draft before it were known, and no more
            run = replace(run, tokens=run.tokens[:position])
        try:
            found = check_row(run, position, logits[index], rig.batch.vocab_size, words[index])
        except Mismatch as mismatch:
            raise Mismatch(f"row {index}, with {run.sampling}: {mismatch}") from None
        error = max(error, found)
    return error


def _repeated_biases(gpu: Gpu) -> float:
    """The wire lets a token have several biases. They add up."""
    op = Sample(Buffer("logits", WIDTH, Rows.LOGITS))
    entries = [(300, 1.0), (7, 2.5), (300, 1.0), (7, -0.25), (300, 1.0), (900, 2.75)]
    run = Run(biases=dict.fromkeys(range(len(entries)), 0.0))
    with Rig(gpu, Batch([run], vocab_size=VOCAB, max_length=MAX_LENGTH)) as rig:
        tokens, biases = map(torch.tensor, zip(*entries, strict=True))
        table = rig.step.scheduler.biases
        words = torch.stack([tokens.int(), biases.view(torch.int32)], 1)
        rig.write(table.first.plus(rig.batch.seats[0] * table.stride), words)
        rig.put(op.logits, torch.zeros(1, WIDTH))
        rig.run(sample(op, rig.step))
        return compare(_answers(rig)[0, 0, :1], torch.tensor([300]), 0)


def _tag_between_slices(gpu: Gpu) -> float:
    """Only the first slice looks before the tag comes. Its launch runs last, to the same effect."""
    op = Sample(Buffer("logits", WIDTH, Rows.LOGITS))
    late, logits = masked_rows.masked(RowMaker(VOCAB, WIDTH).row(top_k=9), range(VOCAB), 1)
    timely = replace(late, mask=MaskSlot(range(VOCAB)))
    with (
        Rig(gpu, Batch([timely], vocab_size=VOCAB, max_length=MAX_LENGTH)) as rig,
        Rig(gpu, Batch([late], vocab_size=VOCAB, max_length=MAX_LENGTH)) as before,
    ):
        rig.put(op.logits, logits)
        survey, *rest = sample(op, rig.step)
        early = sample(op, replace(before.step, memory=rig))[0]
        rig.run([survey, replace(early, grid=(1, 1, 1)), *rest])
        return compare(_answers(rig)[0, 0, :1], torch.tensor([MASK_MISSED]), 0)


def _case(
    gpu: Gpu,
    steps: Iterable[Callable[[RowMaker], Iterable[Row]]],
    vocab: int = VOCAB,
    width: int = WIDTH,
) -> float:
    make = RowMaker(vocab, width)
    return _check(gpu, vocab, *(list(step(make)) for step in steps), width=width)


CASES: dict[str, Callable[[Gpu], float]] = {
    "greedy": partial(_case, steps=[sampling_rows.greedy]),
    "temperature": partial(_case, steps=[sampling_rows.temperature]),
    "logprobs": partial(_case, steps=[sampling_rows.logprobs]),
    "given tokens": partial(_case, steps=[sampling_rows.given_tokens]),
    "drafts": partial(_case, steps=[sampling_rows.drafts]),
    "logit_bias": partial(_case, steps=[sampling_rows.biases]),
    "repeated biases": _repeated_biases,
    "min_tokens": partial(_case, steps=[sampling_rows.min_tokens]),
    "penalties": partial(_case, steps=[sampling_rows.penalties]),
    "truncation": partial(_case, steps=[sampling_rows.truncation]),
    "ties": partial(_case, steps=[sampling_rows.ties]),
    "all rules together": partial(_case, steps=[sampling_rows.together]),
    "masks": partial(_case, steps=[masked_rows.with_every_rule]),
    "masks against biases and min_tokens": partial(_case, steps=[masked_rows.extremes]),
    "late and empty masks": partial(_case, steps=[masked_rows.late_or_empty]),
    "a tag that only some slices saw": _tag_between_slices,
    "logits that are not finite": partial(_case, steps=[sampling_rows.not_finite]),
    "parameters that make no sense": partial(_case, steps=[sampling_rows.nonsense]),
    "no rows": partial(_case, steps=[lambda _: []]),
    "steps in a row": partial(
        _case,
        steps=[sampling_rows.together, sampling_rows.typical, lambda _: [], sampling_rows.together],
    ),
    "fewer tokens than alternatives": partial(_case, steps=[sampling_rows.few_tokens], vocab=11),
    "128,256 tokens": partial(
        _case,
        steps=[lambda make: [*sampling_rows.typical(make), *masked_rows.typical(make)]],
        vocab=128_256,
        width=128_256,
    ),
}
