"""What must be equal for two nodes to serve one model."""

import re

import msgspec

IDENTITY_FIELDS = ("weights", "quantisation", "config", "tokenizer", "kv_layout")
# A value may come from a peer and end in a log. Digests are too long to match.
_FIT_TO_SHOW = re.compile(r"[A-Za-z0-9.+-]{1,24}")


class Fingerprint(msgspec.Struct, frozen=True, kw_only=True):
    """Engines with equal identities give the same tokens and can share KV blocks."""

    weights: str
    quantisation: str
    config: str
    tokenizer: str
    kv_layout: str
    # For a field above, the settings behind it, by name. They only explain a difference.
    # A hello carries them back, so their number and their lengths must be bounded.
    settings: dict[str, dict[str, str]] = {}

    def identity(self) -> tuple[str, ...]:
        return tuple(getattr(self, field) for field in IDENTITY_FIELDS)

    def differences(self, other: "Fingerprint") -> list[str]:
        """Such as "dtype (f16, not bf16)", with this one's value first. Safe to log."""
        differing = (f for f in IDENTITY_FIELDS if getattr(self, f) != getattr(other, f))
        return [phrase for field in differing for phrase in self._explain(field, other) or [field]]

    def _explain(self, field: str, other: "Fingerprint") -> list[str]:
        theirs = other.settings.get(field, {})
        return [
            _contrast(name, value, theirs[name])
            for name, value in self.settings.get(field, {}).items()
            if theirs.get(name, value) != value
        ]


def _contrast(name: str, ours: str, theirs: str) -> str:
    shown = _FIT_TO_SHOW.fullmatch(ours) and _FIT_TO_SHOW.fullmatch(theirs)
    return f"{name} ({ours}, not {theirs})" if shown else name
