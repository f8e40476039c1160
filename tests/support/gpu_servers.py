"""An engine on the soft GPU behind a frontend, and its answers held against `transformers`."""

import asyncio
import sys
import threading
from contextlib import AsyncExitStack, contextmanager
from functools import cache

import numpy as np

from hostless.frontends.logprobs import _label
from hostless.frontends.vocabulary import Vocabulary
from hostless.gpu_runtime.models.load import load_model
from hostless.testbed.tiny_models import VOCAB_SIZE, write_tiny_model
from support import oracle, soft_gpu
from support.clients import complete
from support.links import PATIENCE, connected
from support.processes import Engine, Frontend, wait_until

# All tests use these sizes, so that they share their compiled kernels.
SEATS, STEP_TOKENS, CONTEXT = 4, 32, 160
FLAGS = ["--max-num-seqs", SEATS, "--max-num-batched-tokens", STEP_TOKENS]
FLAGS += ["--max-model-len", CONTEXT, "--kv-cache-tokens", CONTEXT]
ALTERNATIVES = 5
# The largest error of a logprob, and the mean, which shows a small and steady fault.
TOLERANCES = {"f16": (0.06, 0.005), "bf16": (0.5, 0.04)}
# With these, a router's scores are 0.003 or more from a tie in the test of each architecture.
# Nearer to one, rounding to 16 bits may choose another expert than float32 does.
SEEDS = {"mixtral": 16, "qwen3_moe": 14, "granitemoe": 41}


def write_gpu_model(folder, architecture="llama", dtype="f16"):
    seed = SEEDS.get(architecture, 0)
    return write_tiny_model(folder, architecture, dtype=dtype, seed=seed, head_dim=16)


def after_python(setup):
    """A `launcher` that runs some Python first."""
    main = "from hostless.cli.main import main\nraise SystemExit(main())"
    return [sys.executable, "-P", "-c", f"{setup}\n{main}"]


class GpuEngine(Engine):
    def __init__(self, model, loop, *flags, env=None, **options):
        env = env or soft_gpu.environment()
        super().__init__(
            model, "--device", "cuda", "--loop", loop, *FLAGS, *flags, env=env, **options
        )


class GpuServer:
    def __init__(self, model, engine, frontend, read_status):
        self.model, self.engine, self.frontend, self.url = model, engine, frontend, frontend.url
        self._read_status = read_status
        self._replies = []

    def status(self):
        """A page written after this call. It needs nothing of the host."""
        for _ in range(2):  # the first new page may have been on its way already
            old = wait_until(self._read_status).heartbeat
            new = wait_until(lambda old=old: (s := self._read_status()) and s.heartbeat > old and s)
        return new

    def generate(self, prompt, max_tokens, **fields):
        """Greedy. Returns the usage, and keeps the logprobs for `errors`."""
        status, reply = complete(self, max_tokens, prompt=prompt, logprobs=ALTERNATIVES, **fields)
        assert status == 200, reply
        assert reply["usage"]["completion_tokens"] == max_tokens
        self._replies.append((prompt, max_tokens, reply["choices"][0]["logprobs"]))
        return reply["usage"]

    def errors(self):
        """Of each logprob so far, against `transformers` on the tokens that the GPU chose."""
        return np.abs([error for reply in self._replies for error in self._errors_of(*reply)])

    def assert_agrees(self, dtype="f16"):
        errors, (largest, mean) = self.errors(), TOLERANCES[dtype]
        print("largest error", errors.max(), "mean", errors.mean())
        assert errors.max() < largest
        assert errors.mean() < mean

    def _errors_of(self, prompt, new_tokens, logprobs):
        id_of = _ids_by_label(self.model)
        ids = [*prompt, *(id_of[label] for label in logprobs["tokens"][-new_tokens:])]
        expected = oracle.logprobs(self.model, ids[:-1])
        scored = [top for top in logprobs["top_logprobs"] if top]
        for row, top in zip(expected[-len(scored) :], scored, strict=True):
            yield from (logprob - row[id_of[label]] for label, logprob in top.items())
            yield from np.sort([*top.values()])[-ALTERNATIVES:] - np.sort(row)[-ALTERNATIVES:]
        for row, token in zip(expected[-new_tokens:], ids[-new_tokens:], strict=True):
            yield row.max() - row[token]


@contextmanager
def gpu_server(model, loop, *flags, **options):
    with (
        GpuEngine(model, loop, *flags, **options) as engine,
        Frontend(engine) as frontend,
        _observer(engine) as read_status,
    ):
        yield GpuServer(model, engine, frontend, read_status)


@contextmanager
def _observer(engine):
    """A link of the test's own, kept up by a thread."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(PATIENCE)

    async def read_status():
        return link.status()

    try:
        link = run(stack.enter_async_context(connected(engine.address)))
        yield lambda: run(read_status())
    finally:
        run(stack.aclose())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@cache
def _ids_by_label(model):
    vocabulary = Vocabulary(load_model(str(model)).text)
    ids = {_label(vocabulary.token_bytes(token)): token for token in range(VOCAB_SIZE)}
    assert len(ids) == VOCAB_SIZE
    return ids
