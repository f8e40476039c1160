"""This process's limit on open files. Each connection takes one, and 1,024 is usual."""

import resource
from contextlib import suppress


def allow_descriptors(wanted: int | None = None) -> None:
    """Raises the soft limit to `wanted`, or else as far as the hard limit lets it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    raised = hard if wanted is None else max(soft, min(wanted, hard))
    with suppress(OSError, ValueError):  # a sandbox may forbid it
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
