"""What is asked of Slurm for a cluster file."""

import shlex

import pytest

from hostless.cli.cluster_file import load
from hostless.cluster.file.placement import Wanted, machines_wanted
from hostless.cluster.launch import slurm_job
from support.launches import toml

FRONTEND = ("[[frontend]]", {})
ON_EVERY_JOB = ("--parsable", "--export", "--chdir", "--output", "--job-name", "--no-", "--ntasks")


@pytest.fixture
def asked(tmp_path):
    def asked(*groups, **options):
        (file := tmp_path / "cluster.toml").write_text(
            toml(*groups, ("[slurm]", options), model="a/b")
        )
        spec = load(file)
        words = slurm_job.sbatch_words(spec, slurm_job.components(machines_wanted(spec)), "name")
        return shlex.join(word for word in words[1:] if not word.startswith(ON_EVERY_JOB))

    return asked


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "--gres=gpu:4 --exclusive --mem=0"),
        ({"mem": "64G"}, "--gres=gpu:4 --mem=64G --exclusive"),
        ({"cpus-per-task": 8}, "--gres=gpu:4 --cpus-per-task=8"),
        ({"gres": "gpu:h100:4"}, "--gres=gpu:h100:4 --exclusive --mem=0"),
        ({"gres": "nvme:1"}, "--gres=nvme:1,gpu:4 --exclusive --mem=0"),
        ({"gpus-per-node": "h100:4"}, "--gpus-per-node=h100:4 --exclusive --mem=0"),
    ],
)
def test_whole_nodes_and_the_gpus_are_asked_for_unless_the_file_says(asked, options, expected):
    engines = ("[[engine]]", {"count": 2, "gpus": [1, 3]})
    assert asked(FRONTEND, engines, **options) == f"--nodes=2 {expected}"


def test_machines_without_gpus_are_a_component_that_asks_for_none(asked):
    groups = ("[[frontend]]", {"host": "dpu1"}), ("[[engine]]", {"count": 2, "gpus": 8})
    assert asked(*groups, **{"gres": "gpu:h100:8", "mem-per-gpu": "9G", "exclude": "bad"}) == (
        "--nodes=2 --exclude=bad,dpu1 --gres=gpu:h100:8 --mem-per-gpu=9G --exclusive : "
        "--nodes=1 --nodelist=dpu1 --exclude=bad --exclusive --mem=0"
    )


def test_each_counted_machine_gets_a_node_of_its_own_component():
    wanted = Wanted({"named": 8}, (2, 0, 8, 2))
    hosts = ["eight", "named", "two-a", "two-b", "none"]
    assert slurm_job.in_wanted_order(wanted, hosts) == ["two-a", "none", "eight", "two-b"]
