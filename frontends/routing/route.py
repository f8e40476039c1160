"""What the router decides for one request."""

from dataclasses import dataclass

from ...ringbuf.records import BLOCK_TOKENS, KvSource


@dataclass(eq=False, slots=True)
class Route:
    """Nodes go by their index in the router. A `KvSource` has the id of one run of a node."""

    names: bytes
    tokens: int
    engine: int  # that answers
    source: KvSource | None = None  # for `engine`; with a prefill engine, in case that one fails
    prefill: int | None = None  # the engine that computes the prompt, if another
    prefill_source: KvSource | None = None
    pool: int | None = None  # that must fetch the blocks before `worker` pulls them
    known_blocks: int = 0  # that `worker` holds, or will once its earlier requests are through

    @property
    def worker(self) -> int:
        """The engine that computes the prompt."""
        return self.engine if self.prefill is None else self.prefill

    @property
    def needs_fetch(self) -> bool:
        return self.pool is not None

    def set_worker_source(self, source: KvSource | None) -> None:
        if self.prefill is None:
            self.source = source
        else:
            self.prefill_source = source


def reusable_blocks(tokens: int) -> int:
    """A prompt's last token is always computed, and with it the rest of its block."""
    return max(tokens - 1, 0) // BLOCK_TOKENS
