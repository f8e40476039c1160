"""A real engine and frontend, with a model that has a real tokenizer and next to no weights."""

import asyncio
import random
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from ...kvfabric.node_reader import NodeReader
from ...nic.fabric_options import FabricOptions
from ...nic.reading import dial_reader
from ...ringbuf.status import Load, Status
from ...testbed.tiny_models import write_tiny_model
from ..checkpoint import read_checkpoint
from ..client import CHAT_COMPLETIONS, request_body
from ..command import invalid
from ..prompts import PromptMaker
from ..reply import Reply
from ..servers import START_TIMEOUT_S, Server, engine_and_frontend

KV_CACHE_TOKENS = 1 << 18  # few enough that a run fills the cache, and so evicts
SETTLE_TIMEOUT_S = 10.0
POLL_S = 0.001
_TEXT_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


class Rig:
    def __init__(self, frontend: Server, engine_pid: int, node: NodeReader, words: dict[str, int]):
        self.frontend = frontend
        self.engine_pid = engine_pid
        self.word_id = next(iter(words.values()))
        self._node = node
        self._prompts = PromptMaker(list(words), random.Random(0))

    def chat(self, words: int, tokens: int) -> dict[str, object]:
        """A new message of `words` tokens, for a stream of exactly `tokens`."""
        message = " ".join(self._prompts.make(words))
        return request_body(CHAT_COMPLETIONS, self.frontend.model, message, tokens, ignore_eos=True)

    async def at_rest(self) -> tuple[Status, Load]:
        """The engine's pages, read past the frontend, once it has no request."""
        for _ in range(round(SETTLE_TIMEOUT_S / POLL_S)):
            if (pages := await self._node.pages()) and not (pages[0].running or pages[0].waiting):
                return pages
            await asyncio.sleep(POLL_S)
        raise invalid(f"the engine still had requests {SETTLE_TIMEOUT_S:g} s after the last left")

    async def metric(self, name: str, **labels: str) -> int:
        return sum(await self.frontend.figures(name, **labels))


@asynccontextmanager
async def rigged(text_model: str, seats: int) -> AsyncIterator[Rig]:
    """The device has one thread, which leaves the other cores to the frontend and the client."""
    checkpoint = read_checkpoint(text_model, weights=False)
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        write_tiny_model(Path(folder), vocab_size=checkpoint.vocab_size)
        for name in _TEXT_FILES:
            if (checkpoint.folder / name).exists():
                shutil.copyfile(checkpoint.folder / name, Path(folder, name))
        flags = ["--device=cpu", "--threads=1", f"--max-num-seqs={seats}"]
        flags += [f"--kv-cache-tokens={KV_CACHE_TOKENS}", "--served-model-name=weightless"]
        served = await stack.enter_async_context(engine_and_frontend(folder, *flags))
        reading = await dial_reader(served.address, served.key, FabricOptions(), None, blocks=False)
        node = stack.enter_context(closing(NodeReader(reading, START_TIMEOUT_S)))
        yield Rig(served.frontend, served.host.pid, node, checkpoint.word_ids)


def check_whole(reply: Reply, tokens: int) -> None:
    if reply.failure or not reply.finished or reply.output_tokens != tokens:
        cause = reply.failure or f"it had {reply.output_tokens} tokens of {tokens}"
        raise invalid(f"a request failed ({cause})")
