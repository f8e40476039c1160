"""Reads a cluster file with the roles' own flags, so that the two cannot drift apart."""

from pathlib import Path

from ..cluster.file.reader import read_cluster_file
from ..cluster.file.spec import ClusterSpec
from . import engine, frontend, pool


def load(path: str | Path) -> ClusterSpec:
    return read_cluster_file(
        Path(path),
        {
            "frontend": frontend.add_arguments,
            "engine": engine.add_arguments,
            "pool": pool.add_arguments,
        },
    )
