"""The device's end of the pull page, which a pool plays itself. `csrc/ring/kv.h` has the rules.

It withdraws no pull: no request waits for one, and the mover gives up a silent source.
"""

from collections.abc import Sequence

from ..._native import ffi, lib


class PullPage:
    def __init__(self) -> None:
        self.native = ffi.new("HlPullPage *")
        self.free = list(range(lib.HL_MAX_PULLS))

    def post(self, node: int, names: Sequence[bytes], blocks: Sequence[int]) -> int:
        """One must be free. Returns its index."""
        index = self.free.pop()
        pull = self.native.pulls[index]
        pull.source, pull.count, pull.follows = node, len(names), 0
        ffi.memmove(pull.names, b"".join(names), len(names) * ffi.sizeof("HlName"))
        pull.blocks[0 : len(blocks)] = blocks
        lib.hl_store_counter(ffi.addressof(pull, "order"), (pull.order + 1) | 1)
        return index

    def collect(self, index: int) -> int | None:
        """Once the mover has ended the pull, frees it and says how many leading blocks landed."""
        pull = self.native.pulls[index]
        order, progress = divmod(lib.hl_load_counter(ffi.addressof(pull, "report")), 2**32)
        ended, landed = divmod(progress, lib.HL_PULL_ENDED)
        if order != pull.order % 2**32 or not ended:
            return None
        self.free.append(index)
        return int(min(landed, pull.count))
