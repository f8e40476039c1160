import json
import sys

import pytest

from hostless.kernels import tiles
from hostless.kernels.matmul.tile import Shape, Tile
from hostless.testbed.tiny_models import write_tiny_model
from support import soft_gpu
from support.chips import lowered
from support.processes import run_hostless

pytestmark = pytest.mark.slow

SMALL = ["--max-num-seqs", 4, "--max-num-batched-tokens", 4, "--candidates", 2]
ANOTHER_MODELS = {Shape(16, 4096, 4096, False): Tile(16, 256, 32, 8, 7, 5)}


@pytest.fixture
def config(tmp_path, monkeypatch):
    """A model's config with nothing beside it, and a table of this test's own."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "a config, é"))
    alone = tmp_path / "a model, é/config.json"
    alone.parent.mkdir()
    return (write_tiny_model(tmp_path / "whole") / "config.json").rename(alone)


def matmul_tiles(config, chip, quantization="none"):
    """In the engine's own lowering."""
    options = {"max_num_seqs": 4, "max_num_batched_tokens": 4, "quantization": quantization}
    steps = lowered(json.loads(config.read_text()), chip, **options)
    found = {}
    for launch in (each for step in steps.values() for each in step):
        if (kernel := launch.kernel).function.startswith("matmul"):
            names = [parameter.name for parameter in kernel.parameters]
            given = dict(kernel.constants) | dict(zip(names, launch.arguments, strict=True))
            sides = given["ROWS"], given["COLUMNS"], given["DEPTH"]
            shape = Shape(
                4,
                given["outputs"],
                given["inputs"],
                given["GATED"],
                given["weight"].element == "i8",
            )
            found[shape] = Tile(*sides, kernel.warps, kernel.stages, given["SPLITS"])
    return found


@pytest.mark.parametrize("quantization", ["none", "int8"])
def test_it_writes_what_it_prints_and_keeps_other_models(config, gpu, quantization):
    path = tiles.save(gpu.chip, ANOTHER_MODELS)
    launcher = [sys.executable, "-X", "importtime", "-P", "-m", "hostless.cli"]
    flags = [*SMALL, "--quantization", quantization]
    done = run_hostless("tune", config.parent, *flags, launcher=launcher)
    assert done.returncode == 0, done.stderr
    assert "torch" not in done.stderr
    assert "Leaving out" not in done.stderr

    _, *lines, last = done.stdout.splitlines()
    assert str(path) in last
    chosen = matmul_tiles(config, gpu.chip, quantization)
    assert len(chosen) == len(lines) == path.read_text().count('"shape"') - 1 == 5
    for line, (shape, tile) in zip(lines, chosen.items(), strict=True):
        assert line.split()[:-3] == f"{shape} {tile}".split()
    assert {shape: tiles.tile_for(shape, gpu.chip) for shape in ANOTHER_MODELS} == ANOTHER_MODELS


def test_the_engines_lowering_follows_the_table(config, gpu):
    before, int8 = matmul_tiles(config, gpu.chip), matmul_tiles(config, gpu.chip, "int8")
    change = {Shape(4, 160, 64, True): Tile(32, 128, 32, 2, 2, 2)}
    tiles.save(gpu.chip, change)
    assert matmul_tiles(config, gpu.chip) == before | change != before
    assert matmul_tiles(config, gpu.chip, "int8") == int8


@pytest.mark.parametrize(
    ("flags", "settings", "named"),
    [
        (SMALL, {"devices": 0}, "no GPU"),
        (["--max-num-seqs", 8, "--max-num-batched-tokens", 4], {}, "less than --max-num-seqs"),
        (SMALL, {"memory": 2**26, "memory_taken": 2**26}, "too little free memory"),
    ],
)
def test_a_failure_is_one_line(config, flags, settings, named):
    done = run_hostless("tune", config.parent, *flags, env=soft_gpu.variables(**settings))
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert named in done.stderr.splitlines()[-1]
    assert "--device" not in done.stderr
