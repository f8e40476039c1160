import os
import signal

import pytest

from hostless.cli.parser import parse
from support.processes import HOSTLESS, Pool, run_hostless

LISTEN = ["pool", "--listen", "127.0.0.1:0"]


@pytest.mark.parametrize(
    ("text", "size"),
    [
        *[(text, 64 * 2**30) for text in ["64GiB", "64G", "64g", "64Gi", " 64 gib ", "65536MiB"]],
        *[(text, 64 * 10**9) for text in ["64 gb", "64GB", "64_000_000_000", "64000000000 bytes"]],
        ("1.5TiB", 3 * 2**39),
        (".5m", 2**19),
        ("65536B", 2**16),
    ],
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert parse([*LISTEN, f"--memory={text}"]).memory == size


@pytest.mark.parametrize(
    "text",
    ["", "lots", "GiB", "-1G", "0", "64", "1e9", "nan", "1,5G", "64GiBs", "9999999P", "99999.5"],
)
def test_any_other_size_is_refused_in_one_line_with_an_example(text, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse([*LISTEN, f"--memory={text}"])
    [line] = capsys.readouterr().err.splitlines()
    assert f"--memory: {text!r} is" in line
    assert "such as" in line


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--memory=100PiB"], "--memory is 100 PiB, and only "),
        (["--memory=1M", "--disk-size=1G"], "--disk-size needs a folder"),
        (["--memory=1M", "--disk=anywhere"], "--disk needs a bound"),
    ],
)
def test_flags_that_cannot_work_are_refused_at_the_start(flags, message, tmp_path):
    result = run_hostless(*LISTEN, *flags, cwd=tmp_path)
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert result.stderr.startswith(f"hostless: {message}")


def test_a_folder_that_cannot_be_written_to_is_refused_at_the_start(tmp_path):
    tmp_path.chmod(0o500)
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    flags = ["--memory=1M", "--disk", tmp_path, "--disk-size=1G"]
    result = run_hostless(*LISTEN, *flags, launcher=[*as_user, *HOSTLESS])
    assert (result.returncode, result.stdout) == (1, "")
    assert f"Cannot keep blocks in {tmp_path} (Permission denied)" in result.stderr


def test_a_second_pool_is_refused_the_folder_and_the_first_stops_at_a_signal(tmp_path):
    flags = ["--memory=1M", "--disk", tmp_path, "--disk-size=1G"]
    with Pool(*flags) as first:
        second = run_hostless(*LISTEN, *flags)
        assert (second.returncode, "Another pool is using" in second.stderr) == (1, True)
        first.process.send_signal(signal.SIGINT)
        assert first.finish() == 0
