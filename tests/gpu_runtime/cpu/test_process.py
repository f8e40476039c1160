from dataclasses import replace

import pytest

from hostless.gpu_runtime.cpu.build import choose_build
from support.engines import hosted


def test_what_the_device_writes_as_it_exits_is_not_lost(tiny_model):
    build = choose_build()
    talkative = ("sh", "-c", '"$@"; echo last words >&2', "sh", *build.command)
    with (
        pytest.raises(AssertionError, match="last words"),
        hosted(tiny_model, replace(build, command=talkative)),
    ):
        pass
