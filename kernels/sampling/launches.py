"""Launches of the sampler. Only their grids differ between buckets."""

from ..launches import Argument, Launch, launch
from ..operations import Sample
from ..step import Step, power_of_two, row_stride
from . import layout

SMALLEST_SLICE, LARGEST_SLICE = 256, 4096
WANTED_SLICES = 32
COLUMNS_PER_WARP = 512
LEAST_WARPS = 4  # that hold a list of biases in their registers with ease


def sample(op: Sample, step: Step) -> list[Launch]:
    scheduler, rows, width = step.scheduler, step.bucket.logit_rows, op.logits.width
    columns = min(max(power_of_two(width) // WANTED_SLICES, SMALLEST_SLICE), LARGEST_SLICE)
    slices = -(-width // columns)
    constants = {"SLICE": columns, "SLICES": power_of_two(slices)}

    def scratch(name: str, element: str, each_row: int) -> Argument:
        return step.memory.scratch(f"sampling {name}", element, rows * each_row)

    lists = scratch("lists", "i32", slices * 2 * layout.ALTERNATIVE_ROOM)
    levels = scratch("levels", "fp32", layout.LEVELS)
    shared: dict[str, Argument] = {
        "rows": scheduler.logit_rows,
        "logits": step.memory.buffer(op.logits),
        "stride": row_stride(width),
        "vocab": step.vocab_size,
        "plans": scratch("plans", "i32", layout.PLAN_WORDS),
        "summaries": scratch("summaries", "fp32", layout.FIELDS * constants["SLICES"]),
        "adjusted": scratch("adjusted", "fp32", slices * columns),
    }
    own: dict[str, dict[str, Argument]] = {
        "survey": {
            "lists": lists,
            "width": width,
            "row_token": scheduler.row_token,
            "row_seat": scheduler.row_seat,
            "positions": scheduler.position,
            "prompt_tokens": scheduler.prompt_tokens,
            "lengths": scheduler.length,
            "samplings": scheduler.sampling,
            "seat_tokens": scheduler.seat_tokens.first,
            "token_stride": scheduler.seat_tokens.stride,
            "stop_id_counts": scheduler.stop_id_count,
            "seat_stop_ids": scheduler.stop_ids.first,
            "stop_stride": scheduler.stop_ids.stride,
            "bias_counts": scheduler.bias_count,
            "seat_biases": scheduler.biases.first,
            "bias_stride": scheduler.biases.stride,
            "masks": scheduler.mask._replace(element="i64"),
            "mask_owners": scheduler.mask_owner,
        },
        "tally": {
            "lists": lists,
            "levels": levels,
            "alternatives": scheduler.alternatives.first,
            "alternative_stride": scheduler.alternatives.stride,
        },
        "choose": {
            "levels": levels,
            "candidates": scratch("candidates", "fp32", slices * columns),
            "chosen": scheduler.chosen,
        },
    }
    warps = max(columns // COLUMNS_PER_WARP, LEAST_WARPS)
    return [
        launch(
            f"sampling.kernel:{name}", (slices, rows), shared | arguments, constants, warps=warps
        )
        for name, arguments in own.items()
    ]
