import pytest
from tooling.layering import violations


@pytest.mark.parametrize(
    ("path", "source", "refused"),
    [
        ("nic/a.py", "from ..ringbuf.records import Request", False),
        ("nic/a.py", "from . import b", False),
        ("nic/a.py", "from ..frontends import server", True),
        ("nic/a.py", "from .. import cli", True),
        ("nic/deep/a.py", "def f():\n    from ...bench.load import run", True),
        ("nic/a.py", "import hostless.gpu_runtime", True),
        ("frontends/a.py", "from ..gpu_runtime import host", True),
        ("csrc/ring/a.h", '#include "scheduler/state.h"', True),
        ("csrc/cpu/a.cpp", '#include "scheduler/state.h"', False),
    ],
)
def test_only_downward_imports_pass(tmp_path, path, source, refused):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(source)
    assert bool(list(violations(tmp_path))) == refused
