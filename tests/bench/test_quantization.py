"""The benchmark of int8's quality, with a stand-in for `llama-perplexity`."""

import struct
from argparse import Namespace

import numpy as np
import pytest

from hostless.bench.quantization.__main__ import measure
from hostless.bench.quantization.divergence import lumped_divergence
from hostless.bench.quantization.llama_cpp import read_saved, score
from hostless.errors import HostlessError
from support import oracle
from support.quantised import dequantised_copy

CONTEXT = 32
TEXT = "A river carries more than water: in flood it lifts sand and gravel from its bed. " * 3


def saved(passages, logprobs):
    """As llama.cpp's `--save-all-logits` writes them."""
    vocabulary = logprobs.shape[1]
    parts = [b"_logits_", struct.pack("3i", passages.shape[1], vocabulary, len(passages))]
    parts.append(passages.astype(np.int32).tobytes())
    for row in logprobs:
        least = max(row.min(), row.max() - 16)
        step = (row.max() - least) / 65535
        steps = np.rint((np.maximum(row, least) - least) / step).astype(np.uint16)
        parts += [struct.pack("2f", step, least), steps.tobytes(), bytes(vocabulary % 2 * 2)]
    return b"".join(parts)


def program(folder, body):
    path = folder / "llama-perplexity"
    path.write_text(f"#!/bin/sh\nfor last; do :; done\n{body}\n")
    path.chmod(0o755)
    return str(path)


def test_lumping_keeps_only_the_divergence_between_the_lumps():
    p, q = np.log([0.5, 0.25, 0.25]), np.log([0.25, 0.7, 0.05])
    assert lumped_divergence(p, q) == pytest.approx(np.sum(np.exp(p) * (p - q)))
    assert lumped_divergence(p[:1], q[:1]) == pytest.approx(np.log(4 / 3) / 2)


@pytest.mark.parametrize("damage", [lambda good: good[:-1], lambda good: b"x" + good[1:]])
def test_a_damaged_file_of_logprobs_is_refused(damage):
    logprobs = np.log([[0.5, 0.3, 0.2], [0.1, 0.2, 0.7]])
    good = saved(np.zeros((2, 4)), logprobs)
    np.testing.assert_allclose(read_saved(good)[1], logprobs, atol=1e-4)
    with pytest.raises(HostlessError, match="cannot read what llama-perplexity saved"):
        read_saved(damage(good))


def test_a_peer_that_fails_is_quoted(tmp_path):
    with pytest.raises(HostlessError, match=r"status 3 .*no such model"):
        score(program(tmp_path, "echo no such model; exit 3"), "q8_0.gguf", TEXT, CONTEXT, 2)


@pytest.mark.slow
def test_a_peer_with_our_own_weights_comes_out_level(tiny_model, tmp_path):
    ids = oracle.tokenizer(tiny_model).encode(TEXT)
    passages = np.reshape(ids[: 2 * CONTEXT], (2, CONTEXT))
    twin = dequantised_copy(tiny_model, tmp_path / "twin")
    rows = [oracle.logprobs(twin, each)[CONTEXT // 2 : -1] for each in passages.tolist()]
    (tmp_path / "saved").write_bytes(saved(passages, np.concatenate(rows)))
    (tmp_path / "text").write_text(TEXT)
    args = Namespace(
        model=str(tiny_model),
        text=str(tmp_path / "text"),
        gguf="q8_0.gguf",
        llama_perplexity=program(tmp_path, f'cp {tmp_path}/saved "$last"'),
        context=CONTEXT,
        passages=2,
    )
    (figure,) = measure(args).figures
    assert figure.ratio == pytest.approx(1, abs=0.1)
    assert figure.met
