"""Checks that each folder imports only from the folders below it."""

import ast
import re
import sys
from pathlib import Path

PYTHON_LAYERS = [
    "cli",
    "bench",
    "testbed",
    "cluster",
    "frontends",
    "gpu_runtime",
    "kernels",
    "kvfabric",
    "nic",
    "ringbuf",
    "_native",
    "errors",
]
NATIVE_LAYERS = ["simulator", "cuda", "cpu", "scheduler", "fabric", "ring"]
# A frontend must run on a machine with no model code, though that lies below it.
FORBIDDEN = {"frontends": {"gpu_runtime", "kernels"}}


def imported_folders(path, root):
    package = path.relative_to(root).parent.parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = ("hostless", *package)[: len(package) + 2 - node.level] if node.level else ()
            module = [*base, *filter(None, [node.module])]
            names = [".".join([*module, alias.name]) for alias in node.names]
        else:
            continue
        for name in names:
            top, _, rest = name.partition(".")
            if top == "hostless" and rest:
                yield node.lineno, rest.partition(".")[0]


def included_folders(path):
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if match := re.match(r'#include "(\w+)/', line):
            yield number, match[1]


def violations(root):
    for rank, folder in enumerate(PYTHON_LAYERS):
        allowed = set(PYTHON_LAYERS[rank:]) - FORBIDDEN.get(folder, set())
        for path in sorted((root / folder).rglob("*.py")):
            for line, used in imported_folders(path, root):
                if used not in allowed:
                    yield f"{path.relative_to(root)}:{line}: {folder} may not import {used}"
    for rank, folder in enumerate(NATIVE_LAYERS):
        for path in sorted((root / "csrc" / folder).rglob("*.[hc]*")):
            for line, used in included_folders(path):
                if used not in NATIVE_LAYERS[rank:]:
                    yield f"{path.relative_to(root)}:{line}: {folder} may not include {used}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).parents[2])) or None)
