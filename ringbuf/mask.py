"""Which tokens a request may have at one position."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Mask(NamedTuple):
    position: int  # of the token to draw, from 0 at the prompt's start
    bits: bytes  # little-endian: bit t is set if token t is allowed

    @classmethod
    def copy_of(cls, position: int, bits: "Buffer", size: int) -> "Mask":
        copy = memoryview(bits).tobytes()
        if len(copy) != size:
            raise ValueError(f"A mask for this model has {size} bytes, not {len(copy)}.")
        if not 0 < position < 2**32:
            raise ValueError(f"No token is drawn at position {position}.")
        return cls(position, copy)


def mask_bytes(vocab_size: int) -> int:
    """In whole 32-bit words."""
    return -(-vocab_size // 32) * 4
