"""Reads a server's metrics again and again, for `hostless top`."""

import asyncio
import shutil
import sys
import textwrap
import time
from contextlib import suppress

from ...bench.client import Client
from ...bench.reply import one_line
from ...errors import HostlessError
from .overview import overview
from .readings import Reading, Window
from .safe_text import tolerate_any_character
from .screen import Screen

ANSWER_SECONDS = 5.0


class Monitor:
    def __init__(self, root: str, api_key: str, interval: float) -> None:
        self._root = root
        self._api_key = api_key
        self._interval = interval
        self._window: Window | None = None
        self._trouble: str | None = None
        tolerate_any_character()

    async def print_once(self) -> int:
        """Rates take two readings."""
        window = Window(await self._read())
        await asyncio.sleep(self._interval)
        window.add(await self._read())
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
        with suppress(BrokenPipeError):  # as under `| head`
            print("\n".join(overview(window, width)), flush=True)
        return 0

    async def watch(self) -> int:
        with Screen(self._draw) as screen:
            async with asyncio.TaskGroup() as tasks:
                following = tasks.create_task(self._follow(screen))
                status = await screen.quit
                following.cancel()
        return status

    async def _follow(self, screen: Screen) -> None:
        while True:
            try:
                reading = await self._read()
            except HostlessError as error:
                self._trouble = error.one_line()
            else:
                if self._window and not self._trouble:
                    self._window.add(reading)
                else:  # what answers after a gap may be another server
                    self._window, self._trouble = Window(reading), None
            screen.redraw()
            await asyncio.sleep(self._interval)

    async def _read(self) -> Reading:
        url = f"{self._root}/metrics"
        async with Client(self._root, ANSWER_SECONDS, self._api_key) as client:
            status, page = await client.get("/metrics")
        if status != 200:
            remedy = "give --api-key" if status in (401, 403) else "check the URL"
            raise HostlessError(f"{url} answered HTTP {status}; {remedy}")
        try:
            return Reading(page.decode(errors="replace"), time.monotonic())
        except (ValueError, LookupError):
            raise HostlessError(
                f"{url} has no metrics of Hostless or vLLM; check the URL"
            ) from None

    def _draw(self, width: int) -> list[str]:
        """While the server is away its old figures are not shown, as they would pass for new."""
        lines = [f"hostless top   {one_line(self._root)}   q quits", ""]
        if self._trouble:
            return lines + textwrap.wrap(f"Trying again: {self._trouble}", width)
        return lines + (overview(self._window, width) if self._window else ["Connecting..."])
