"""The saved results: one file for each part, so that separate runs into one folder add up."""

import os
from pathlib import Path
from typing import Literal

import msgspec

from ...errors import HostlessError
from ..figure import Figure
from ..reply import one_line
from ..result_file import write_json

Outcome = Literal["passed", "skipped", "failed", "timed out", "interrupted"]


class Run(msgspec.Struct, kw_only=True):
    began: str
    seconds: float
    machine: str
    command: str
    lacked: list[str] = []  # the peers that it ran without
    trouble: str = ""  # why it failed, although it gave figures
    figures: list[Figure]


class Record(msgspec.Struct, kw_only=True):
    part: str
    title: str
    plot: str = ""
    # Of the latest attempt.
    outcome: Outcome
    reason: str = ""
    run: Run | None = None  # the latest that gave figures


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            for name in ("results", "logs"):
                (path / name).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise HostlessError(
                f"Cannot make {error.filename} ({error.strerror}); give --output another folder."
            ) from None

    def file(self, kind: str, part: str, suffix: str) -> Path:
        return self.path / kind / (part.replace("/", "-") + suffix)

    def records(self) -> list[Record]:
        return [_read(path) for path in sorted(self.path.glob("results/*.json"))]

    def save(self, record: Record) -> None:
        """An attempt that gave no figures leaves the earlier ones."""
        path = self.file("results", record.part, ".json")
        if record.run is None and path.exists():
            record = msgspec.structs.replace(record, run=_read(path).run)
        write_json(unfinished := path.with_suffix(".new"), record)
        os.replace(unfinished, path)


def _read(path: Path) -> Record:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Record)
    except (OSError, ValueError) as error:
        raise HostlessError(
            f"{path} is not a part's result ({one_line(str(error))}); delete it, or move it."
        ) from None
