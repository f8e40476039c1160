"""The launches of RoPE with the KV write, and of attention."""

import math
from dataclasses import replace

from ...ringbuf.records import BLOCK_TOKENS
from ..launches import Argument, Constant, Launch, Pointer, launch
from ..operations import Attention, RopeKvWrite
from ..step import Step, block_elements, power_of_two, row_stride
from .tiles import DECODE_ROWS, decode_tile, prompt_tile, tile_columns

_NO_WINDOW = 2**30
_ROPE_TILE_ELEMENTS = 1024  # of each half: 16 bytes for each thread
_ROPE_BLOCKS_PER_MULTIPROCESSOR = 8
_DECODE_BLOCKS_PER_MULTIPROCESSOR = 2
# Up to this many tiles of keys, a merge costs more than it saves.
_UNSPLIT_TILES = 4
_TILES_PER_SPLIT = 2  # at least
# A block with no work still holds its shared memory for a while. So grids stop short of the worst
# case, in which blocks take several tasks.
_MOST_DECODE_WAVES = 4
_SPARE_PROMPT_TILES = 4
# Buckets up to this size share their kernels.
_LEAST_SEQUENCES = 256


def rope_kv_write(op: RopeKvWrite, step: Step) -> list[Launch]:
    heads, memory, view = step.heads, step.memory, step.scheduler
    columns = tile_columns(heads.width) // 2
    rows = _ROPE_TILE_ELEMENTS // columns
    tiles = sum(math.ceil(step.bucket.tokens * count / rows) for count in (heads.query, heads.kv))
    angles = memory.buffer(op.angles)
    arguments: dict[str, Argument] = {
        "qkv": memory.buffer(op.qkv),
        "angles": angles,
        # Without a norm, any pointer of that type will do.
        "query_norm": memory.weight(op.query_norm) if op.query_norm else angles,
        "key_norm": memory.weight(op.key_norm) if op.key_norm else angles,
        "keys": _keys(op.layer, step),
        "tokens": view.tokens,
        "position": view.position,
        "kv_block": view.kv_block,
        "qkv_stride": row_stride(op.qkv.width),
        "angles_stride": row_stride(op.angles.width),
        "block_elements": block_elements(step.layers, heads),
        "query_heads": heads.query,
        "kv_heads": heads.kv,
        "epsilon": float(op.epsilon),
    }
    constants = _layout(step) | {
        "COLUMNS": columns,
        "ROWS": rows,
        "NORMALISE_QUERIES": op.query_norm is not None,
        "NORMALISE_KEYS": op.key_norm is not None,
    }
    grid = (min(tiles, step.chip.multiprocessors * _ROPE_BLOCKS_PER_MULTIPROCESSOR),)
    return [_for_any_counts(launch("attention.rope:rope_kv_write", grid, arguments, constants))]


def attention(op: Attention, step: Step) -> list[Launch]:
    decodes = _attend_decodes(op, step)
    return [decodes] if step.bucket.decode_only else [decodes, _attend_prompts(op, step)]


def _attend_decodes(op: Attention, step: Step) -> Launch:
    heads, memory, view = step.heads, step.memory, step.scheduler
    tile = decode_tile(heads.width, step.chip)
    group = heads.query // heads.kv
    head_tiles = heads.kv * math.ceil(group / DECODE_ROWS)
    shares = max(step.chip.multiprocessors * _DECODE_BLOCKS_PER_MULTIPROCESSOR // head_tiles, 1)
    scratch_rows = shares * heads.query
    most_decodes = max(_most_sequences(step), step.bucket.logit_rows)  # drafts included
    arguments: dict[str, Argument] = {
        "qkv": memory.buffer(op.qkv),
        "output": memory.buffer(op.output),
        "keys": _keys(op.layer, step),
        "decodes": view.decode_tokens,
        "token_seat": view.token_seat,
        "position": view.position,
        "blocks": view.blocks.first,
        "partials": memory.scratch("attention partials", "fp32", scratch_rows * heads.width),
        "log_masses": memory.scratch("attention log masses", "fp32", scratch_rows),
        "arrivals": memory.scratch("attention arrivals", "i32", scratch_rows),
        **_strides(op, step),
        "query_heads": heads.query,
        "group": group,
        "most_decodes": most_decodes,
        "shares": shares,
        **_softmax(op),
    }
    constants = _layout(step) | {
        "HEADS": min(power_of_two(group), DECODE_ROWS),
        "KEYS": tile.keys,
        "UNSPLIT_TILES": _UNSPLIT_TILES,
        "TILES_PER_SPLIT": _TILES_PER_SPLIT,
        "DECODES": _vector(most_decodes),
    }
    grid = head_tiles, min(max(most_decodes, shares), _MOST_DECODE_WAVES * shares)
    function = "attention.decodes:attend_decodes"
    return _for_any_counts(
        launch(function, grid, arguments, constants, warps=tile.warps, stages=tile.stages)
    )


def _attend_prompts(op: Attention, step: Step) -> Launch:
    heads, memory, view = step.heads, step.memory, step.scheduler
    tile = prompt_tile(heads.width, step.chip)
    group = heads.query // heads.kv
    arguments: dict[str, Argument] = {
        "qkv": memory.buffer(op.qkv),
        "output": memory.buffer(op.output),
        "keys": _keys(op.layer, step),
        "sequences": view.sequences,
        "decodes": view.decodes,
        "seat": view.seat,
        "first_token": view.first_token,
        "token_count": view.token_count,
        "position": view.position,
        "blocks": view.blocks.first,
        **_strides(op, step),
        "group": group,
        **_softmax(op),
    }
    constants = _layout(step) | {
        "ROWS": tile.rows,
        "KEYS": tile.keys,
        "SEQUENCES": _vector(_most_sequences(step)),
    }
    spare = min(_most_sequences(step) - 1, _SPARE_PROMPT_TILES)
    grid = heads.kv, math.ceil(step.bucket.tokens * group / tile.rows) + spare
    function = "attention.prompts:attend_prompts"
    return _for_any_counts(
        launch(function, grid, arguments, constants, warps=tile.warps, stages=tile.stages)
    )


def _values_at(step: Step) -> int:
    """How far a value lies behind its key."""
    return step.heads.kv * BLOCK_TOKENS * row_stride(step.heads.width)


def _keys(layer: int, step: Step) -> Pointer:
    """The layer's, in block 0."""
    return step.kv_pool.plus(layer * 2 * _values_at(step))


def _strides(op: Attention, step: Step) -> dict[str, int]:
    return {
        "qkv_stride": row_stride(op.qkv.width),
        "output_stride": row_stride(op.output.width),
        "blocks_stride": step.scheduler.blocks.stride,
        "block_elements": block_elements(step.layers, step.heads),
    }


def _softmax(op: Attention) -> dict[str, Argument]:
    return {"window": min(op.window or _NO_WINDOW, _NO_WINDOW), "scale": op.scale / math.log(2)}


def _layout(step: Step) -> dict[str, Constant]:
    width = step.heads.width
    return {
        "WIDTH": width,
        "COLUMNS": tile_columns(width),
        "KV_STRIDE": row_stride(width),
        "VALUES_AT": _values_at(step),
    }


def _most_sequences(step: Step) -> int:
    return min(step.bucket.sequences, step.bucket.tokens)


def _vector(count: int) -> int:
    return max(power_of_two(count), _LEAST_SEQUENCES)


def _for_any_counts(planned: Launch) -> Launch:
    """Only the rows' strides gain from being known as multiples. Others would add kernels."""
    useful = ("qkv_stride", "output_stride", "angles_stride", "block_elements")
    parameters = tuple(
        each._replace(aligned=False) if each.type == "i32" and each.name not in useful else each
        for each in planned.kernel.parameters
    )
    return replace(planned, kernel=replace(planned.kernel, parameters=parameters))
