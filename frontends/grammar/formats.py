"""The values of a schema's `format` that llguidance lacks. Most are pydantic's."""

from typing import Any

_BUILT_IN = "date-time time date duration email hostname ipv4 ipv6 uuid uri"
# These say what a value is for. Any value of the type will do.
_DESCRIPTIVE = "binary password path file-path directory-path int32 int64 float double"

_HEX = "[0-9a-f]"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"


def _uuid(version: int) -> dict[str, Any]:
    groups = [f"{_HEX}{{8}}", f"{_HEX}{{4}}", f"{version}{_HEX}{{3}}", f"[89ab]{_HEX}{{3}}"]
    return {"pattern": f"^{'-'.join(groups)}-{_HEX}{{12}}$"}


def _base64(letter: str) -> dict[str, Any]:
    return {"pattern": f"^({letter}{{4}})*({letter}{{2}}==|{letter}{{3}}=)?$"}


# For each format, a schema whose every instance has that format.
FORMATS: dict[str, dict[str, Any]] = {
    **{name: {"format": name} for name in _BUILT_IN.split()},
    **{name: {} for name in _DESCRIPTIVE.split()},
    **{f"uuid{version}": _uuid(version) for version in range(1, 9)},
    "base64": _base64("[A-Za-z0-9+/]"),
    "base64url": _base64("[A-Za-z0-9_-]"),
    "byte": _base64("[A-Za-z0-9+/]"),
    "idn-email": {"format": "email"},
    "idn-hostname": {"format": "hostname"},
    "ipv4interface": {"pattern": rf"^({_OCTET}\.){{3}}{_OCTET}/(3[0-2]|[12]?[0-9])$"},
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
    "iri": {"format": "uri"},
    "multi-host-uri": {"format": "uri"},
    "name-email": {"format": "email"},
    "uri-reference": {"format": "uri"},
}
