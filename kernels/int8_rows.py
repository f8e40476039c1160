"""A quantised matrix in device memory. Like any other, it has one row for each output.

A row is its int8 values, and then a bfloat16 scale for each GROUP of them. Both parts are padded
with zeros to whole sectors. So a matrix is one pointer, and it is uploaded in one pass.
"""

GROUP = 32
SECTOR = 32  # the bytes that a GPU fetches at least
SCALE_BYTES = 2


def row_bytes(inputs: int) -> int:
    groups = -(-inputs // GROUP)
    return groups * GROUP + -(-groups * SCALE_BYTES // SECTOR) * SECTOR
