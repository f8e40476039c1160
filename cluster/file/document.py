"""Reads a cluster file as TOML. No message quotes a line, which may hold a secret."""

import re
import tomllib
from pathlib import Path

from ...frontends.text_files import read_text
from .lines import key_lines
from .problems import ClusterFileError, Problems
from .table import Table

_PLACE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)$")
# What tomllib said, what the line looks like, and the remedy. The first that fits is given.
_REMEDIES = [
    ("", "[\u2018\u2019\u201c\u201d]", 'use straight quotes, as in "text"'),
    ("", "[\xa0\u200b\ufeff]", "retype the line, which holds an invisible character"),
    ("Unescaped|hex|Unicode", r"\\", "write a path with /, and other backslashes in '...'"),
    ("Cannot|Duplicate", r"^\s*\[+\s*(engine|frontend|pool)\b", "start each with [[{1}]]"),
    ("Cannot|Duplicate", r"^\s*\[", "this table is given twice, so join the two"),
    ("Cannot|Duplicate", "", "this key is given twice, so remove one"),
    ("", r"^\s*```", "remove the fences of ``` that were copied with it"),
    ("", r"^\s*(//|;)", "start a comment with #"),
    ("", r"=\s*(True|False|TRUE|FALSE|yes|no|on|off)\s*(#|$)", "write true or false"),
    ("", r"""=\s*(\[\s*)?\d*[^\d\s"'\[\]{,]""", 'put text in quotes, as in memory = "64GiB"'),
    ("Expected '='", "", "write each line as key = value"),
    ("Unclosed array", "", "put commas between a list's items, and end it with ]"),
    ("", r"^\s*\[", "write a table's heading alone on its line, as in [[engine]] or [ssh]"),
    ("", "", "check the value, with its quotes and brackets"),
]


def read_document(path: Path, problems: Problems) -> Table:
    text = read_text(str(path), "the cluster file")
    try:
        return Table(tomllib.loads(text), (), key_lines(text), problems)
    except tomllib.TOMLDecodeError as error:
        raise ClusterFileError([f"{path}:{_explained(str(error), text)}"]) from None
    except (RecursionError, ValueError):
        cause = "It holds a number too long or lists too deep to read; check the path."
        raise ClusterFileError([f"{path}:1: {cause}"]) from None


def _explained(error: str, text: str) -> str:
    lines = text.rstrip("\n").split("\n")
    place = _PLACE.search(error)
    number = min(int(place[1]), len(lines)) if place and place[1] else len(lines)
    remedy = next(
        remedy.format(found[0], *found.groups())
        for said, looks, remedy in _REMEDIES
        if re.search(said, error) and (found := re.search(looks, lines[number - 1][:1000]))
    )
    return f"{number}: This is not TOML ({_PLACE.sub('', error)}); {remedy}."
