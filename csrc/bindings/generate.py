"""Writes the cffi module for C headers: generate.py OUTPUT HEADER..."""

import re
import sys
from pathlib import Path

from cffi import FFI

SOURCE_ROOT = Path(__file__).parents[1]
NOT_FOR_PYTHON = re.compile(
    r"^#ifdef __cplusplus$.*?^#endif$|^#(include|pragma)[^\n]*", re.M | re.S
)


def main(output: str, *headers: str) -> None:
    ffi = FFI()
    for header in headers:
        ffi.cdef(NOT_FOR_PYTHON.sub("", (SOURCE_ROOT / header).read_text()))
    ffi.set_source("hostless._native", "".join(f'#include "{name}"\n' for name in headers))
    ffi.emit_c_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
