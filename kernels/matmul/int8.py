"""Turns int8 weights (`kernels/int8_rows.py`) into the activations' type, in registers."""

from typing import Any

import triton
import triton.language as tl

from .. import int8_rows

GROUP = tl.constexpr(int8_rows.GROUP)
SECTOR = tl.constexpr(int8_rows.SECTOR)
SCALE_BYTES = tl.constexpr(int8_rows.SCALE_BYTES)

# A GPU converts integers to floats too slowly to keep up with its memory. So two weights at a time
# get an exponent put over their bits, and what that adds is taken off again, which is exact.
# These turn the low byte of each half of `pair` into a float, and multiply it by `scales`.

# bfloat16 has room for seven bits: (128 + those) - (256 if the eighth is set, or else 128).
BF16_PAIR = """
lop3.b32 low, pair, 0x007f007f, 0x43004300, 0xea;
lop3.b32 offset, pair, 0x00800080, 0x43004300, 0xea;
mov.b32 factor, 0xbf80bf80;
fma.rn.bf16x2 pair, offset, factor, low;
mov.b32 offset, 0x80008000;
fma.rn.bf16x2 {result}, pair, {scales}, offset;
"""
# (8 + (weight + 128) / 128) - 9. The scales come times 128, or float16 would lose their last bits.
F16_PAIR = """
lop3.b32 low, pair, 0x00ff00ff, 0x48804880, 0x6a;
mov.b32 offset, 0x48804880;
sub.f16x2 pair, low, offset;
mul.f16x2 {result}, pair, {scales};
"""


@triton.constexpr_function
def _assembly(dtype: tl.dtype, weights: int) -> str:
    """For two or four weights. Its operands are the results, the weights, and their scales."""
    pairs, convert = weights // 2, BF16_PAIR if dtype == tl.bfloat16 else F16_PAIR
    code = ".reg .b32 bytes, pair, low, offset, factor;\n"
    code += "cvt.u32.u16 bytes, $1;\n" if weights == 2 else "mov.b32 bytes, $2;\n"
    for pair, selector in enumerate(("0x4140", "0x4342")[:pairs]):
        code += f"prmt.b32 pair, bytes, 0, {selector};"
        code += convert.format(result=f"${pair}", scales=f"${pairs + 1 + pair}")
    return "{\n" + code + "}"


@tl.core.builtin
def _weights_in_a_register(rows: tl.constexpr, _semantic: Any = None) -> tl.constexpr:
    """As Triton loads them: two for wgmma, and else four. A wrong answer costs only speed."""
    options = _semantic.builder.options
    wgmma = options.arch == "sm90" and options.num_warps % 4 == 0 and rows >= 64
    return tl.constexpr(2 if wgmma else 4)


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
    AT_ONCE: tl.constexpr = _weights_in_a_register(ROWS)
    code: tl.constexpr = _assembly(dtype, AT_ONCE)
    operands: tl.constexpr = "=r,h,r" if AT_ONCE == 2 else "=r,=r,r,r,r"
    return tl.inline_asm_elementwise(code, operands, [values, scales], scales.dtype, True, AT_ONCE)


@triton.jit
def _scale(bits, dtype: tl.constexpr):
    if dtype == tl.float16:
        # Not by way of bfloat16, from which LLVM would round to float16 before it multiplies.
        scale = ((bits << 16).to(tl.float32, bitcast=True) * 128).to(tl.float16)
    else:
        scale = bits.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    return scale


@triton.jit
def load_exactly(row, columns, inputs):
    """In float32, and zeros past the last input."""
    inside = columns < value_bytes(inputs)
    scales = (row + value_bytes(inputs)).to(tl.pointer_type(tl.bfloat16))
    values = tl.load(row + columns, inside, 0).to(tl.float32)
    return values * tl.load(scales + columns // GROUP, inside, 0.0).to(tl.float32)
