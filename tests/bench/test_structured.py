import json
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_it_reports_both_sides_for_each_number_of_streams(tiny_model, tmp_path):
    flags = ["--model", tiny_model, "--streams", "1", "2", "--tokens", "24", "--rounds", "2"]
    command = [sys.executable, "-P", "-m", "hostless.bench.structured", *flags]
    done = subprocess.run([*command, "--json", tmp_path / "out"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "out").read_text())
    assert [figure["name"].split()[-2] for figure in results["figures"]] == ["1", "2"]
    assert all(figure["name"] in done.stdout for figure in results["figures"])
    speeds = results["tokens_per_second"]["2"]
    assert {side: len(turns) for side, turns in speeds.items()} == {"none": 2, "schema": 2}
