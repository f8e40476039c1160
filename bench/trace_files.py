"""Reads Mooncake's JSON lines and Azure's CSV."""

import csv
import io
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from ..errors import HostlessError
from ..frontends.text_files import encoding_of

HASHED_TOKENS = 512  # that one of Mooncake's hash ids stands for
MOST_REQUESTS = 1_000_000
MOST_TOKENS = 1 << 24
AZURE_COLUMNS = ("TIMESTAMP", "ContextTokens", "GeneratedTokens")
FORMATS = f"give Mooncake's JSON lines, or Azure's CSV with {', '.join(AZURE_COLUMNS)}"

Line = tuple[int, str]
Length = Annotated[int, msgspec.Meta(ge=0, le=MOST_TOKENS)]


class Record(NamedTuple):
    seconds: float
    prompt_tokens: int
    output_tokens: int
    hash_ids: tuple[int | str, ...] = ()


class _MooncakeLine(msgspec.Struct):
    timestamp: Annotated[float, msgspec.Meta(ge=0, le=1e15)]
    input_length: Length
    output_length: Length
    hash_ids: tuple[int | str, ...] | None = None


class _BadLineError(Exception):
    def __init__(self, number: int, cause: object) -> None:
        super().__init__(f"line {number}: {cause}")


def read_records(path: str | Path, most: int | None = None) -> list[Record]:
    """In the file's order. A length of 0 counts as 1, since no request can be shorter."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            text = io.TextIOWrapper(file, encoding_of(file.peek(2)))
            lines = ((n, line) for n, line in enumerate(text, 1) if line.strip(" ,;\t\n"))
            records = list(islice(islice(_records(lines), most), MOST_REQUESTS + 1))
    except OSError as error:
        raise HostlessError(f"Cannot read {path} ({error.strerror}); check the path.") from None
    except UnicodeError:
        raise HostlessError(f"{path} is not text in UTF-8; {FORMATS}.") from None
    except _BadLineError as error:
        raise HostlessError(f"{path}, {error}; {FORMATS}.") from None
    if not records:
        raise HostlessError(f"{path} holds no request; {FORMATS}.")
    if len(records) > MOST_REQUESTS:
        raise HostlessError(f"{path} has over {MOST_REQUESTS:,} requests; use a part of it.")
    return [
        each._replace(
            prompt_tokens=max(each.prompt_tokens, 1), output_tokens=max(each.output_tokens, 1)
        )
        for each in records
    ]


def _records(lines: Iterator[Line]) -> Iterator[Record]:
    for first in lines:
        if first[1].lstrip().startswith("{"):
            yield from _mooncake(chain([first], lines))
        else:
            yield from _azure(first, lines)


def _mooncake(lines: Iterable[Line]) -> Iterator[Record]:
    decode = msgspec.json.Decoder(_MooncakeLine, strict=False).decode
    for number, text in lines:
        try:
            line = decode(text)
        except msgspec.DecodeError as error:
            raise _BadLineError(number, error) from None
        seconds = line.timestamp / 1000
        yield Record(seconds, line.input_length, line.output_length, line.hash_ids or ())


def _azure(heading: Line, lines: Iterable[Line]) -> Iterator[Record]:
    delimiter = max(",;\t", key=heading[1].count)

    def cells(number: int, text: str) -> list[str]:
        try:
            (row,) = csv.reader([text], delimiter=delimiter, skipinitialspace=True)
        except csv.Error as error:
            raise _BadLineError(number, error) from None
        return [cell.strip() for cell in row]

    names = [name.casefold() for name in cells(*heading)]
    if missing := [name for name in AZURE_COLUMNS if name.casefold() not in names]:
        raise _BadLineError(heading[0], f"there is no column {missing[0]}")
    places = [names.index(name.casefold()) for name in AZURE_COLUMNS]
    for number, text in lines:
        row = cells(number, text)
        if len(row) <= max(places) or any(row[len(names) :]):
            raise _BadLineError(number, f"it has {len(row)} cells, not {len(names)}")
        when, prompt, output = (row[place] for place in places)
        yield Record(_seconds(number, when), _length(number, prompt), _length(number, output))


def _seconds(number: int, text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise _BadLineError(number, f"{text[:40]!r} is not like 2023-11-16 18:15:46.68") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _length(number: int, text: str) -> int:
    digits = text.removesuffix(".0")
    if not (digits.isdecimal() and len(digits) < 10 and int(digits) <= MOST_TOKENS):
        raise _BadLineError(number, f"{text[:40]!r} is not a count up to {MOST_TOKENS}")
    return int(digits)
