"""Applies a request's mask to one slice. A frontend writes it, possibly at this very moment."""

import triton
import triton.language as tl

from . import layout


@triton.jit
def has_mask(mask, owner, position):
    """Whether the tag at address `mask` is that of `mask_tag` in csrc/ring/masks.h."""
    # Triton makes this one thread's `ld.acquire.sys`, and gives its value to the whole block.
    tag = tl.atomic_add(mask.to(tl.pointer_type(tl.int64)), 0, sem="acquire", scope="sys")
    return tag == (owner.to(tl.int64) << 32 | position.to(tl.int64))


@triton.jit
def apply_mask(logits, marks, start, mask, vocab, SLICE: tl.constexpr):
    """Its bans lie below those of min_tokens, so a mask that allows only stop ids gets one.

    The words go through `marks`. So each crosses PCIe once, and all threads see one value of it.
    """
    places = tl.arange(0, SLICE // 32)
    words = (mask + layout.MASK_BITS_OFFSET).to(tl.pointer_type(tl.int32)) + start // 32
    tl.store(marks + places, tl.load(words + places, start + 32 * places < vocab, 0, volatile=True))
    tl.debug_barrier()
    columns = tl.arange(0, SLICE)
    allowed = (tl.load(marks + columns // 32) >> (columns % 32)) & 1
    tl.debug_barrier()
    return tl.where(allowed != 0, logits, layout.ABSENT)
