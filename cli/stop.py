"""How a node that has something to finish learns that it is to stop."""

import os
import threading
import time

from . import signals


class Stop:
    """A byte from `requests`, or its end, makes `wanted` readable. Before it is `serving`, or the
    second time, it ends the process instead: from a thread, which no download can hold up.
    """

    def __init__(self, requests: int) -> None:
        self.serving = False
        self.wanted = os.eventfd(0)
        threading.Thread(target=self._watch, args=[requests], daemon=True).start()

    def _watch(self, requests: int) -> None:
        os.read(requests, 1)
        if not self.serving:
            os._exit(0)
        echoes_end = time.monotonic() + signals.ECHO_SECONDS
        os.eventfd_write(self.wanted, 1)
        while os.read(requests, 1):
            if time.monotonic() > echoes_end:
                os._exit(0)
