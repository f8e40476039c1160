"""Refuses a role whose copies of KV blocks the engine cannot make."""

import logging
from collections.abc import Container

from ..errors import HostlessError
from .options import EngineOptions

log = logging.getLogger(__name__)


def without_copies(options: EngineOptions, cause: str) -> None:
    """No block can leave this engine or enter it. `cause` may end in "; remedy"."""
    _refuse(options, ("prefill", "decode"), "to copy KV blocks", cause)
    log.info("No KV blocks are copied to or from other nodes, since %s", cause)


def without_pulls(options: EngineOptions, cause: str) -> None:
    _refuse(options, ("decode",), "to pull KV blocks", cause)
    log.warning("No KV blocks are pulled from other nodes, since %s", cause)


def _refuse(options: EngineOptions, roles: Container[str | None], need: str, cause: str) -> None:
    if options.role in roles:
        otherwise = ", or" if ";" in cause else ";"
        raise HostlessError(
            f"--role {options.role} needs {need}, and {cause}{otherwise} use --role both."
        )
