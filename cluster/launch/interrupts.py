"""Ctrl-C as `KeyboardInterrupt`, but only once the calls that were under way have hung up."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")

_running: list[asyncio.Task[Any]] = []


def interrupt() -> None:
    """A signal's handler."""
    if not _running:
        raise KeyboardInterrupt
    _running[0].get_loop().call_soon_threadsafe(_running[0].cancel)


def run(work: Coroutine[Any, Any, Result]) -> Result:
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(work)
        _running.append(task)
        try:
            result = loop.run_until_complete(task)
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None
        finally:
            _running.clear()
    if task.cancelling():
        raise KeyboardInterrupt
    return result
