"""Runs the subcommand, and turns what goes wrong into one line and an exit status.

It imports little at the top, because until `main` runs Ctrl-C would print a traceback.
"""

import resource
import signal
import sys
from collections.abc import Sequence

from ..errors import HostlessError
from . import signals, streams

SERVERS = ("serve", "engine", "frontend", "pool")
# With less, some libraries abort as they load, and do not say why.
LEAST_ADDRESS_SPACE = 512 * 2**20


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except HostlessError as error:
        print(f"hostless: {error.one_line()}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        streams.drop_unwritable()


def _run(words: Sequence[str]) -> int:
    with signals.held():
        streams.reopen_closed()
        from . import log_format
        from .parser import parse

        args = parse(words)
        if args.command in SERVERS:
            signals.exit_at_once()
            _check_address_space()
    log_format.to_stderr()
    status: int = args.run(args)
    return status


def _check_address_space() -> None:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit != resource.RLIM_INFINITY and limit < LEAST_ADDRESS_SPACE:
        raise HostlessError(
            f"A process may map only {limit >> 20} MiB of memory, and Hostless needs "
            f"{LEAST_ADDRESS_SPACE >> 20} MiB or more; raise `ulimit -v`."
        )
