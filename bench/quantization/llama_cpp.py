"""llama.cpp's logprobs for a text, from the file that `llama-perplexity` saves them in."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...errors import HostlessError
from ..servers import Launch, start_failure

MAGIC = b"_logits_"
TIMEOUT_S = 1800


def scored_positions(context: int) -> slice:
    """llama.cpp scores the second half of each passage. Position i predicts token i + 1."""
    return slice(context // 2, context - 1)


def score(
    program: str, gguf: str, text: str, context: int, passages: int
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """The tokens, as (passage, position), and the logprobs, as (scored position, token)."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("a+b") as log:
        source, saved = Path(folder, "text"), Path(folder, "logprobs")
        source.write_text(text, encoding="utf-8")
        command = [program, "-m", gguf, "-f", str(source), "--no-escape", "-c", str(context)]
        command += ["-b", str(context), "--chunks", str(passages), "--save-all-logits", str(saved)]
        try:
            done = subprocess.run(command, stdout=log, stderr=log, timeout=TIMEOUT_S, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise HostlessError(
                f"cannot run {program!r} ({error}); check --llama-perplexity"
            ) from None
        if done.returncode or not saved.exists():
            what = f"exited with status {done.returncode}"
            raise start_failure(Launch("llama-perplexity", command, {}), what, log)
        return read_saved(saved.read_bytes())


def read_saved(saved: bytes) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """A row is a step and an offset in float32, then each token's logprob in 16 bits of steps."""
    try:
        if not saved.startswith(MAGIC):
            raise ValueError("it has another format")
        context, vocabulary, passages = map(int, np.frombuffer(saved, np.int32, 3, len(MAGIC)))
        start = len(MAGIC) + 12
        tokens = np.frombuffer(saved, np.int32, passages * context, start)
        row = np.dtype(
            [("step", "f4"), ("offset", "f4"), ("steps", "u2", vocabulary + vocabulary % 2)]
        )
        count = passages * len(range(context)[scored_positions(context)])
        rows = np.frombuffer(saved, row, count, start + tokens.nbytes)
    except ValueError as error:
        raise HostlessError(
            f"cannot read what llama-perplexity saved ({error}); try another version of llama.cpp"
        ) from None
    logprobs = rows["steps"][:, :vocabulary] * rows["step"][:, None] + rows["offset"][:, None]
    return tokens.reshape(passages, context), logprobs
