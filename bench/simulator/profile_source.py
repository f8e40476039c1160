"""Finds the profile for a cluster file: shipped, saved, or measured now and saved."""

import asyncio
import hashlib
import logging
import os
import platform
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from ...cluster.file.spec import ClusterSpec
from ...errors import HostlessError
from ...gpu_runtime.cuda.presence import require_gpu
from ...gpu_runtime.options import EngineOptions
from ...nic.user_folders import cache_home
from ..result_file import writable_path, write_json
from .layout import engine_groups, engine_options
from .measure import engine_flags, measure
from .profile import Profile, profile_path, read_profile, shipped_names

log = logging.getLogger(__name__)


def profile_for(spec: ClusterSpec, typed: str | None) -> Profile:
    """The file's first engine is the one to measure."""
    group = engine_groups(spec)[0]
    options, fabric = engine_options(group), group.settings["fabric"]
    if group.gpus:
        options = replace(options, device="cuda")
    path = _cached(spec, options, fabric) if typed is None else profile_path(typed)
    if os.path.exists(path):
        if typed is None:
            log.info("Using the profile %s; delete it to measure again", path)
        return read_profile(path)

    shipped = ", ".join(shipped_names())
    if typed is not None and not path.suffix:
        raise HostlessError(
            f"There is no profile {typed!r}; use one that is shipped ({shipped}), "
            "or give a name such as profile.json to measure one here."
        )
    writable_path(str(path))
    if options.device == "cuda":
        try:
            require_gpu()
        except HostlessError:
            raise HostlessError(
                f"{spec.path} has engines on GPUs, and this machine has none to measure; give "
                f"--profile a file that was measured on one, or a shipped profile ({shipped})."
            ) from None
    log.info("Measuring %s on this machine for a minute or two, into %s", options.model, path)
    profile = asyncio.run(measure(options, fabric, spec.folder))
    write_json(path, profile)
    return profile


def _cached(spec: ClusterSpec, options: EngineOptions, fabric: str) -> Path:
    """A home folder may be shared by several machines."""
    model = spec.folder / options.model
    identity = [version("hostless"), platform.node(), fabric, *engine_flags(options)]
    identity.append(str(model) if os.path.isdir(model) else options.model)
    folder = cache_home() / "profiles"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HostlessError(
            f"Cannot make {folder} ({error.strerror}); give --profile a file to save to."
        ) from None
    return folder / f"{hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]}.json"
