"""Runs a pool: readers come and go on a thread, and its blocks are kept on an event loop."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, closing

from ...errors import HostlessError
from ...nic.cluster_key import ClusterKey
from ...nic.engine_fabrics import EngineFabrics
from ...nic.handshake import HandshakeServer
from ...nic.listeners import PoolListeners
from ...nic.memlock import check_memlock
from ...nic.node_listeners import attend
from .folder import Folder
from .keeper import Keeper
from .options import PoolOptions

log = logging.getLogger(__name__)


async def host(
    options: PoolOptions,
    key: ClusterKey,
    handshakes: HandshakeServer,
    fabrics: EngineFabrics,
    stop: int,
    on_ready: Callable[[], None],
) -> None:
    """Until `stop` is readable. If the disk holds up the stop, it ends the process itself."""
    with ExitStack() as stack:
        folder = stack.enter_context(closing(Folder(options.disk))) if options.disk else None
        _check_memlock(fabrics, options.memory)
        keeper = Keeper(options, folder, key, fabrics.options, asyncio.get_running_loop())
        listeners = PoolListeners(fabrics, keeper)
        failed = os.eventfd(0, os.EFD_CLOEXEC)
        stack.callback(os.close, failed)

        def attend_until_stopped() -> None:
            with closing(listeners):
                while not attend(handshakes, listeners, [stop, failed], listeners.longest_wait()):
                    pass

        attending = asyncio.create_task(asyncio.to_thread(attend_until_stopped))
        keeping = asyncio.create_task(keeper.run(listeners.show))
        on_ready()
        ended, _ = await asyncio.wait([attending, keeping], return_when=asyncio.FIRST_COMPLETED)
        os.eventfd_write(failed, 1)
        keeping.cancel()
        await asyncio.wait([attending, keeping])
        finished = True
        if node := keeper.node:
            await node.close()
            if options.disk:
                log.info("Stopping: writes to disk get %g s", options.shutdown_timeout)
            finished = await node.tiers.finish(options.shutdown_timeout)
        for task in ended:
            task.result()
        if not finished or (keeper.opening and not node):
            os._exit(0)  # Python would wait for the disk's threads, and the store needs no closing
        if node:
            node.tiers.close()


def _check_memlock(fabrics: EngineFabrics, size: int) -> None:
    try:
        if fabrics.has_verbs:
            check_memlock(size)
    except HostlessError as error:
        if fabrics.options.insists_on_rdma:
            raise
        log.warning("%s Until then, engines on other machines may have to use tcp.", error)
