"""Mean KL divergence of int8 on the CPU device from float32 `transformers`, beside llama.cpp's."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import HostlessError
from ...frontends import LLM
from ...ringbuf.records import MAX_TOP_LOGPROBS
from ..command import Results, add_model, invalid, new_parser, run_benchmark, whole
from ..figure import Figure
from ..reference import float32_model, require_transformers
from . import llama_cpp
from .divergence import Logprobs, lumped_divergence

Listed = dict[int, float]
TARGET_RATIO = 1 / 1.2
# Of the reference's likeliest tokens. So few that they are nearly always among those that we list.
COMPARED = 12
ANOTHER_MODEL = 0.2  # nats; 8 bits cost far less


def measure(args: argparse.Namespace) -> Results:
    if bool(args.gguf) != bool(args.llama_perplexity):
        raise HostlessError("the peer needs both --gguf and --llama-perplexity; give both or none")
    require_transformers()
    text = _read(args.text)
    ours: dict[str, list[Listed]] = {}
    # Our engine first: it says best what is wrong with a model.
    with LLM(args.model, **_options(args, "int8")) as llm:
        passages = _passages(text, args)
        ours["int8"] = _listed(llm, passages)
    with LLM(args.model, **_options(args, "none")) as llm:
        ours["none"] = _listed(llm, passages)
    reference = _reference(args.model, passages)
    compared = [
        [token for token in _likeliest(row) if token in int8 and token in plain]
        for row, int8, plain in zip(reference, *ours.values(), strict=True)
    ]

    def mean_divergence(rows: Any) -> float:
        return fmean(
            lumped_divergence(expected[tokens], [row[token] for token in tokens])
            for expected, row, tokens in zip(reference, rows, compared, strict=True)
        )

    means = {name: mean_divergence(rows) for name, rows in ours.items()}
    if means["none"] >= means["int8"] / 2:
        raise invalid("the engine is about as far off without int8", "check --model")
    note = f"{len(reference):,} positions; without int8 it is {means['none']:.2g}"
    if args.gguf:
        peer = _peer(args, text, passages, reference.shape)
        means["peer"] = mean_divergence(peer)
        means["peer, every token"] = fmean(map(_whole_divergence, reference, peer))
        if means["peer"] > ANOTHER_MODEL:
            raise invalid("--gguf is far from the model", "convert it from --model, to q8_0")
        caught = means["peer"] / means["peer, every token"]
        note += f"; the estimate is {caught:.0%} of the peer's whole divergence"
    figure = Figure(
        name="Mean KL divergence from float32, int8",
        unit="nats",
        ours=[means["int8"]],
        peer=[means["peer"]] if args.gguf else [],
        peer_name="llama.cpp q8_0" if args.gguf else "",
        lower_is_better=True,
        target_ratio=TARGET_RATIO if args.gguf else None,
        ran_on="real hardware",
        note=note,
    )
    return Results([figure], {"mean_divergence": means})


def _read(path: str | None) -> str:
    try:
        return Path(path or Path(__file__).with_name("text.txt")).read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise HostlessError(f"cannot read --text ({error}); give a file in UTF-8") from None


def _options(args: argparse.Namespace, quantization: str) -> dict[str, Any]:
    return {"device": "cpu", "quantization": quantization, "max_model_len": args.context + 1}


def _passages(text: str, args: argparse.Namespace) -> NDArray[np.int32]:
    from transformers import AutoTokenizer

    ids = AutoTokenizer.from_pretrained(args.model).encode(text)
    count = min(args.passages, len(ids) // args.context)
    if count < 2:
        raise HostlessError(
            f"the text has {len(ids)} tokens, too few for two passages; lower --context"
        )
    return np.array(ids[: count * args.context], np.int32).reshape(count, -1)


def _listed(llm: LLM, passages: NDArray[np.int32]) -> list[Listed]:
    fields = {"echo": True, "logprobs": MAX_TOP_LOGPROBS, "max_tokens": 0}
    scored = llama_cpp.scored_positions(passages.shape[1])
    return [
        {each.token_id: each.logprob for each in predicted.top_logprobs}
        for result in llm.generate(passages, fields, use_tqdm=False)
        for predicted in (result.prompt_logprobs or ())[1:][scored]
        if predicted
    ]


def _reference(name: str, passages: NDArray[np.int32]) -> Logprobs:
    import torch

    model = float32_model(name)
    scored = llama_cpp.scored_positions(passages.shape[1])
    rows = [model(torch.tensor([ids])).logits[0, scored] for ids in passages.tolist()]
    return np.concatenate([each.log_softmax(-1).numpy() for each in rows])


def _likeliest(row: Logprobs) -> list[int]:
    return [int(token) for token in np.argpartition(-row, COMPARED)[:COMPARED]]


def _whole_divergence(reference: Logprobs, saved: Logprobs) -> float:
    """llama.cpp raises the least likely tokens to a floor as it saves them, so they are lumped."""
    exact = saved > saved.min()
    return lumped_divergence(reference[exact], saved[exact])


def _peer(
    args: argparse.Namespace, text: str, passages: NDArray[np.int32], shape: Sequence[int]
) -> Logprobs:
    count, context = passages.shape
    tokens, logprobs = llama_cpp.score(args.llama_perplexity, args.gguf, text, context, count)
    if not np.array_equal(tokens, passages) or logprobs.shape != shape:
        raise invalid("llama.cpp read the text as other tokens", "convert --gguf from --model")
    return logprobs


if __name__ == "__main__":
    parser = new_parser("quantization", __doc__)
    add_model(parser)
    add = parser.add_argument
    add("--gguf", metavar="FILE", help="the same model in q8_0, for the peer")
    add("--llama-perplexity", metavar="PATH", help="llama.cpp's program of that name")
    add("--text", metavar="FILE", help="in place of the built-in text")
    add("--context", type=whole(4), default=256, help="tokens in a passage")
    add("--passages", type=whole(2), default=8, help="the most passages to score")
    run_benchmark(measure, parser.parse_args())
