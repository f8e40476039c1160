"""Turns int8 weights (`kernels/int8_rows.py`) into the activations' type, in registers."""

import triton
import triton.language as tl

from .. import int8_rows

GROUP = tl.constexpr(int8_rows.GROUP)
SECTOR = tl.constexpr(int8_rows.SECTOR)
SCALE_BYTES = tl.constexpr(int8_rows.SCALE_BYTES)

# A GPU converts integers to floats too slowly to keep up with its memory. So a weight's byte is put
# under an exponent, and what that adds is taken off again, two weights at a time. Only the product
# with the scale rounds. Operands: two pairs of results, four weights, two pairs of scales.

# bfloat16 has room for seven bits: (128 + those) - (256 if the eighth is set, or else 128).
TO_BF16 = tl.constexpr("""{
.reg .b32 pair<2>, low<2>, sign<2>, minus_one, minus_zero;
mov.b32 minus_one, 0xbf80bf80;
mov.b32 minus_zero, 0x80008000;
prmt.b32 pair0, $2, 0x43, 0x4140;
prmt.b32 pair1, $2, 0x43, 0x4342;
and.b32 low0, pair0, 0xff7fff7f;
and.b32 low1, pair1, 0xff7fff7f;
and.b32 sign0, pair0, 0xff80ff80;
and.b32 sign1, pair1, 0xff80ff80;
fma.rn.bf16x2 pair0, sign0, minus_one, low0;
fma.rn.bf16x2 pair1, sign1, minus_one, low1;
fma.rn.bf16x2 $0, pair0, $3, minus_zero;
fma.rn.bf16x2 $1, pair1, $4, minus_zero;
}""")
# (8 + (weight + 128) / 128) - 9. The scales come times 128, or float16 would lose their last bits.
TO_F16 = tl.constexpr("""{
.reg .b32 raised, pair<2>, nine;
mov.b32 nine, 0x48804880;
xor.b32 raised, $2, 0x80808080;
prmt.b32 pair0, raised, 0x48, 0x4140;
prmt.b32 pair1, raised, 0x48, 0x4342;
sub.f16x2 pair0, pair0, nine;
sub.f16x2 pair1, pair1, nine;
mul.f16x2 $0, pair0, $3;
mul.f16x2 $1, pair1, $4;
}""")


@triton.jit
def value_bytes(inputs):
    """Of a row, and so where its scales start."""
    return tl.cdiv(inputs, GROUP) * GROUP


@triton.jit
def row_bytes(inputs):
    return value_bytes(inputs) + tl.cdiv(tl.cdiv(inputs, GROUP) * SCALE_BYTES, SECTOR) * SECTOR


@triton.jit
def load_tile(rows, step, inputs, dtype: tl.constexpr, DEPTH: tl.constexpr, RAGGED: tl.constexpr):
    """[row][the step's DEPTH inputs], and zeros past the last input.

    Scales are loaded in pairs, since Triton pipelines no load of under four bytes.
    """
    ROWS: tl.constexpr = rows.shape[0]
    PAIRS: tl.constexpr = DEPTH // (2 * GROUP)
    column = step * DEPTH + tl.arange(0, DEPTH)
    pair = step * PAIRS + tl.arange(0, PAIRS)
    values_at = rows[:, None] + column[None, :]
    pairs_at = (rows + value_bytes(inputs)).to(tl.pointer_type(tl.uint32))[:, None] + pair[None, :]
    if RAGGED:
        values = tl.load(values_at, (column < value_bytes(inputs))[None, :], 0)
        pairs = tl.load(pairs_at, (pair < tl.cdiv(inputs, 2 * GROUP))[None, :], 0)
    else:
        values, pairs = tl.load(values_at), tl.load(pairs_at)
    scales = tl.join(_scale(pairs, dtype), _scale(pairs >> 16, dtype))
    scales = tl.reshape(scales, (ROWS, 2 * PAIRS, 1))
    scales = tl.reshape(tl.broadcast_to(scales, (ROWS, 2 * PAIRS, GROUP)), (ROWS, DEPTH))
    code: tl.constexpr = TO_BF16 if dtype == tl.bfloat16 else TO_F16
    return tl.inline_asm_elementwise(code, "=r,=r,r,r,r", [values, scales], scales.dtype, True, 4)


@triton.jit
def _scale(bits, dtype: tl.constexpr):
    scale = bits.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    if dtype == tl.float16:
        scale = (scale.to(tl.float32) * 128).to(tl.float16)
    return scale


@triton.jit
def load_exactly(row, columns, inputs):
    """In float32, and zeros past the last input."""
    inside = columns < value_bytes(inputs)
    scales = (row + value_bytes(inputs)).to(tl.pointer_type(tl.bfloat16))
    values = tl.load(row + columns, inside, 0).to(tl.float32)
    return values * tl.load(scales + columns // GROUP, inside, 0.0).to(tl.float32)
