"""What a step and a copy cost for one model on one device, and where that was measured."""

import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from ...errors import HostlessError
from ...frontends.text_files import read_text

FORMAT = 1
SHIPPED = Path(__file__).parent / "profiles"

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1000)]
Count = Annotated[int, msgspec.Meta(ge=1, le=2**31)]


class StepCosts(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A step's seconds are the sum of these. `HlStepCosts` has the same fields."""

    step: Seconds  # mostly to read the weights
    row: Seconds  # for each token that is sampled
    token: Seconds  # for each token beyond `free_tokens`, which hide behind that reading
    free_tokens: Annotated[float, msgspec.Meta(ge=0)]
    decode_position: Seconds  # for each position that a decode attends to
    prompt_position: Seconds  # and that a prompt's token attends to


class LinkCosts(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    latency: Seconds
    bytes_per_second: Annotated[float, msgspec.Meta(ge=1e3, le=1e15)]


class Profile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int = FORMAT
    model: str
    device: Literal["cpu", "cuda"]
    measured_on: str
    sources: dict[str, str]  # for each cost: measured, derived or assumed, and how
    step_seconds: StepCosts
    link: LinkCosts
    block_bytes: Count
    attention_parity: Count
    vocab_size: Annotated[int, msgspec.Meta(ge=1, le=2**24)]
    max_positions: Annotated[int, msgspec.Meta(ge=1, le=2**24)]
    # For an engine whose flags leave them open.
    kv_cache_tokens: Count
    max_num_batched_tokens: Annotated[int, msgspec.Meta(ge=1, le=2**17)]


class _Versioned(msgspec.Struct):
    format: int


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.json"))


def profile_path(typed: str) -> Path:
    shipped = typed in shipped_names()
    return SHIPPED / f"{typed}.json" if shipped else Path(os.path.expanduser(typed))


def read_profile(path: Path) -> Profile:
    text = read_text(str(path), "--profile")
    try:
        if (found := msgspec.json.decode(text, type=_Versioned).format) != FORMAT:
            raise HostlessError(
                f"The profile {path} has format {found}, and this release reads {FORMAT}; "
                "upgrade Hostless, or name a new file to measure another."
            )
        return msgspec.json.decode(text, type=Profile)
    except msgspec.DecodeError as error:
        raise HostlessError(
            f"{path} is no profile ({error}); mend it, or name a new file to measure another."
        ) from None
