"""The signals that stop `serve`, `engine` and `frontend`."""

import atexit
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# `timeout`, `sudo` and a closing terminal deliver one request to stop as two signals.
ECHO_SECONDS = 0.1


@contextmanager
def held() -> Iterator[None]:
    """A stop signal that comes meanwhile is handled at the end."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _stop_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def handle(handler: Callable[[], object]) -> None:
    for number in _stop_signals():
        signal.signal(number, lambda *_: handler())
    # Python's last steps would bring back the default action, and with it another exit status.
    atexit.unregister(_ignore)
    atexit.register(_ignore)


def exit_at_once() -> None:
    """For while no request runs. Nothing needs undoing: children and memory go with the process."""
    handle(lambda: os._exit(0))


def interrupt_once() -> None:
    """The first signal raises KeyboardInterrupt. Later ones do nothing, and so cost no report."""

    def interrupt() -> None:
        handle(lambda: None)
        raise KeyboardInterrupt

    handle(interrupt)


def as_pipe() -> int:
    """A descriptor that gets a byte for each signal, whatever the main thread is doing."""
    pipe, notify = os.pipe()
    os.set_blocking(notify, False)
    signal.set_wakeup_fd(notify)
    handle(lambda: None)
    return pipe


def _ignore() -> None:
    for number in _stop_signals():
        signal.signal(number, signal.SIG_IGN)


def _stop_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
