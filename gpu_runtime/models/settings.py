"""Typed access to a JSON file of settings. Null means absent, and an error names the key."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import HostlessError
from .files import ModelFiles, quoted, read_json, shown

MAX_INTEGER = 2**31 - 1
_MAX_NUMBER = 1e30  # within float32


@dataclass(frozen=True)
class Settings:
    """A getter that is given no default requires its key."""

    path: Path
    values: Mapping[str, Any]
    prefix: str = ""

    @classmethod
    def read(cls, files: ModelFiles, name: str) -> "Settings":
        """A file that the model lacks reads as empty."""
        path = files.find(name)
        return cls(path, read_json(path)) if path else cls(Path(name), {})

    def with_defaults(self, **defaults: Any) -> "Settings":
        absent = {key: value for key, value in defaults.items() if key not in self}
        return Settings(self.path, {**self.values, **absent}, self.prefix)

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def get(self, key: str, default: Any = None) -> Any:
        return self.values[key] if key in self else default

    def integer(
        self, key: str, default: int | None = None, *, least: int = 1, most: int = MAX_INTEGER
    ) -> int:
        value = self.get(key, default)
        if type(value) not in (int, float) or not least <= value <= most or value % 1:
            raise self.invalid(key, f"a whole number from {least} to {most}")
        return int(value)

    def number(
        self, key: str, default: float | None = None, *, least: float = 0, most: float = _MAX_NUMBER
    ) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not least <= value <= most:
            limit = f" and at most {most:g}" if most < _MAX_NUMBER else ""
            raise self.invalid(key, f"a number of at least {least:g}{limit}")
        return float(value)

    def positive(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 1 / _MAX_NUMBER <= value <= _MAX_NUMBER:
            raise self.invalid(key, "a positive number")
        return float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.get(key, default)
        if value not in (True, False):
            raise self.invalid(key, "true or false")
        return bool(value)

    def text(self, key: str, default: str | None = None) -> str:
        value = self.get(key, default)
        if not isinstance(value, str):
            raise self.invalid(key, "a string")
        return value.encode(errors="replace").decode()  # JSON can spell a lone surrogate

    def section(self, key: str) -> "Settings":
        value = self.get(key, {})
        if not isinstance(value, dict):
            raise self.invalid(key, "an object")
        return Settings(self.path, value, f"{self.prefix}{key}.")

    def invalid(self, key: str, wanted: str) -> HostlessError:
        found = quoted(self.values[key]) if key in self else "missing"
        return HostlessError(
            f"{shown(self.path)}: {self.prefix}{key} is {found}; set it to {wanted}"
        )

    def unsupported(self, key: str, supported: str) -> HostlessError:
        return HostlessError(
            f"{shown(self.path)}: {self.prefix}{key} {quoted(self.get(key))} is not supported; "
            f"choose a model with {supported}"
        )
