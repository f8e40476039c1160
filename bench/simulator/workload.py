"""A trace with its blocks named, once for any number of runs."""

from array import array
from collections.abc import Sequence

import numpy as np

from ...frontends.routing.route import reusable_blocks
from ...kvfabric.block_names import BlockNames
from ...nic.cluster_key import ClusterKey
from ...nic.fingerprint import IDENTITY_FIELDS, Fingerprint
from ...ringbuf.records import BLOCK_TOKENS
from ..traces import Trace

# Fixed, since names decide which buckets fill, and a run must repeat.
FINGERPRINT = Fingerprint(**dict.fromkeys(IDENTITY_FIELDS, "simulated"), settings={})
NAMER = BlockNames(ClusterKey("simulated"), FINGERPRINT)


class Workload:
    def __init__(self, trace: Trace) -> None:
        self.requests = trace.requests
        tenant = NAMER.tenant("")
        self.names = [
            NAMER.blocks(tenant, array("I", trace.tokens(request).tobytes()))
            for request in trace.requests
        ]

    @property
    def requests_per_second(self) -> float | None:
        """None if they all come at once."""
        span = self.requests[-1].seconds
        return len(self.requests) / span if span else None

    def reusable_tokens(self, chosen: Sequence[int]) -> int:
        """What one unlimited cache would spare those requests, if each ended as it came."""
        halves = [np.frombuffer(self.names[index], np.uint64)[::2] for index in chosen]
        if not halves:
            return 0
        repeated = np.ones(sum(map(len, halves)), bool)
        repeated[np.unique(np.concatenate(halves), return_index=True)[1]] = False
        start = blocks = 0
        for index, names in zip(chosen, halves, strict=True):
            reusable = reusable_blocks(self.requests[index].prompt_tokens)
            blocks += int(np.count_nonzero(repeated[start : start + reusable]))
            start += len(names)
        return blocks * BLOCK_TOKENS
