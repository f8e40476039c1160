import itertools
import json

import pytest

from hostless.errors import HostlessError
from hostless.kernels import tiles
from hostless.kernels.matmul.defaults import default_tile
from hostless.kernels.matmul.tile import Shape, Tile
from support.chips import CHIPS

H100, A100 = CHIPS["H100"], CHIPS["A100"]
FIRST, SECOND = Shape(16, 4096, 4096, False), Shape(256, 14336, 4096, True)
ODD, OTHER = Tile(16, 256, 32, 8, 7, 5), Tile(32, 64, 64, 2, 2)

# As the first release wrote it. Every later one must read it.
FORMAT_1 = """{"format": 1, "matmuls": [
  {"shape": {"rows": 16, "outputs": 4096, "inputs": 4096, "gated": false}, "tile": {"rows": 16, "columns": 256, "depth": 32, "warps": 8, "stages": 7, "splits": 5}},
  {"shape": {"rows": 256, "outputs": 14336, "inputs": 4096, "gated": true}, "tile": {"rows": 32, "columns": 64, "depth": 64, "warps": 2, "stages": 2, "splits": 1}}
]}
"""  # noqa: E501


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "a config, é"))
    path = tmp_path / "a config, é/hostless/tiles/NVIDIA-H100-80GB-HBM3.json"
    path.parent.mkdir(parents=True)
    return path


def chosen(chip=H100):
    return [tiles.tile_for(shape, chip) for shape in (FIRST, SECOND)]


def defaults(chip=H100):
    return [default_tile(shape, chip) for shape in (FIRST, SECOND)]


def test_without_a_file_the_defaults_serve_in_silence(caplog):
    assert chosen() == defaults()
    assert not caplog.messages


@pytest.mark.parametrize(
    "data",
    [
        FORMAT_1.encode(),
        FORMAT_1.replace("\n", "\r\n").encode("utf-8-sig"),
        FORMAT_1.encode("utf-16"),
        FORMAT_1.replace("256", "256.0").replace('"tile"', '"note": "é", "tile"').encode(),
    ],
    ids=["as written", "BOM and CRLF", "UTF-16", "floats and other keys"],
)
def test_format_1_is_read_and_only_for_its_own_gpu(table, data):
    table.write_bytes(data)
    assert chosen() == [ODD, OTHER]
    assert chosen(A100) == defaults(A100)


def test_saving_replaces_its_own_shapes_and_keeps_the_rest(table):
    tiles.save(H100, {FIRST: ODD, SECOND: OTHER})
    assert table.read_text() == FORMAT_1
    assert chosen() == [ODD, OTHER]
    table.write_text(FORMAT_1.replace("[\n", '["unreadable",'))
    tiles.save(H100, {FIRST: OTHER})
    assert chosen() == [OTHER, OTHER]
    assert len(json.loads(table.read_text())["matmuls"]) == 3
    assert list(table.parent.iterdir()) == [table]


def test_int8_has_a_list_of_its_own_which_the_first_release_ignores(table):
    int8 = FIRST._replace(quantised=True)
    table.write_text(FORMAT_1)
    assert tiles.tile_for(int8, H100) == default_tile(int8, H100)

    tiles.save(H100, {int8: OTHER})
    assert [*chosen(), tiles.tile_for(int8, H100)] == [ODD, OTHER, OTHER]
    written = json.loads(table.read_text())
    assert len(written.pop("int8_matmuls")) == 1
    assert written == json.loads(FORMAT_1)

    tiles.save(H100, {FIRST: ODD._replace(splits=1)})
    assert tiles.tile_for(int8, H100) == OTHER


def test_a_tile_too_shallow_for_int8_is_named(table, caplog):
    int8 = FIRST._replace(quantised=True)
    tiles.save(H100, {int8: ODD})
    assert tiles.tile_for(int8, H100) == default_tile(int8, H100)
    assert all(part in caplog.text for part in ("int8 entry 1", "int8 needs 64"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"columns": 256', '"columns": 100', "columns is 100, not one of 32, 64"),
        ('"depth": 32', '"depth": 512', "bytes of shared memory"),
        ('{"rows": 16, "columns"', '{"rows": 256, "columns"', "registers"),
        ('"warps": 8', '"warps": true', "warps is true, not a whole number"),
        ('"splits": 5', '"splits": NaN', "splits is NaN"),
        ('"splits": 5', '"split": 5', 'tile has no "splits"'),
        ('"gated": false', '"gated": "no"', "not true or false"),
        ('"outputs": 4096', '"outputs": 4096000', "partial sums"),
        ('{"shape": {"rows": 16,', '{"form": {"rows": 16,', 'no object "shape"'),
    ],
)
def test_a_bad_entry_is_named_and_costs_only_itself(table, caplog, old, new, cause):
    table.write_text(FORMAT_1.replace(old, new))
    assert chosen() == [defaults()[0], OTHER]
    (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert all(part in warning for part in ("entry 1", str(table), cause))


@pytest.mark.parametrize(
    "text",
    [
        "",
        FORMAT_1[:99],
        "[]",
        '{"format": 1}',
        '{"format": 1, "matmuls": [], "int8_matmuls": 8}',
        "[" * 10**5,
    ],
    ids=len,
)
def test_a_damaged_file_gives_the_defaults_and_is_set_aside_by_the_next_save(table, caplog, text):
    table.write_text(text)
    assert chosen() == defaults()
    assert str(table) in caplog.messages[0]
    tiles.save(H100, {FIRST: ODD})
    assert chosen() == [ODD, defaults()[1]]
    assert table.with_suffix(".damaged").read_text() == text


def test_a_later_releases_file_is_neither_used_nor_overwritten(table, caplog):
    table.write_text(later := FORMAT_1.replace('"format": 1', '"format": 2'))
    assert chosen() == defaults()
    assert "format 2" in caplog.text
    with pytest.raises(HostlessError, match="format 2"):
        tiles.save(H100, {FIRST: ODD})
    assert table.read_text() == later


def test_a_table_that_cannot_be_written_names_the_remedy(table):
    table.parent.rmdir()
    table.parent.write_text("a file in the way")
    with pytest.raises(HostlessError, match="XDG_CONFIG_HOME"):
        tiles.save(H100, {FIRST: ODD})


@pytest.mark.parametrize("chip", CHIPS.values(), ids=CHIPS)
def test_every_shape_has_a_default_that_its_chip_can_run(chip):
    widths = (1, 75, 1024, 4096, 28672, 262144)
    rows = (1, 16, 17, 64, 100, 256, 1024, 2**17)
    either = (False, True)
    for shape in itertools.starmap(Shape, itertools.product(rows, widths, widths, either, either)):
        assert default_tile(shape, chip).flaw(shape, chip) is None
