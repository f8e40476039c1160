import asyncio

import pytest

from hostless.gpu_runtime.options import LOOPS
from hostless.ringbuf.records import End
from hostless.testbed.tiny_models import VOCAB_SIZE
from support.gpu_servers import GpuEngine, write_gpu_model
from support.links import Reply, connected, request
from support.masks import Guided, scattered

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("loop", LOOPS)
def test_a_late_mask_waits_alone_and_wakes_an_idle_loop(tmp_path, loop):
    rule, asked = scattered(VOCAB_SIZE), request([5, 6], 2, temperature=1.0, masked=True)

    async def run(engine):
        async with connected(engine.address) as link:
            late, empty = Guided(link, asked, lambda _: None), Guided(link, asked, lambda _: [])
            assert len((await Reply(link, request([7], 2))).ids) == 2
            assert (late.ids, (await empty).final.reason) == ([], End.EMPTY_MASK)
            late.rule = rule
            late.write(2, rule(2))
            assert len((await late).ids) == 2
            assert late.obeys(rule)

    with GpuEngine(write_gpu_model(tmp_path), loop) as engine:
        asyncio.run(run(engine))
