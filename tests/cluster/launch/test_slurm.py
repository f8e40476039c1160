"""`--via slurm`, against a real Slurm whose nodes are network namespaces."""

import re
import signal
import sys
from contextlib import contextmanager

import pytest

from support import launches
from support.launches import SECRET, Launcher, engine, frontend, pool, toml
from support.processes import HOSTLESS, wait_until
from support.slurm import running_slurm

pytestmark = pytest.mark.slow

HOSTILE = "a 'b' \"c\" \\ $(touch {0}) `touch {0}`; : #SBATCH --hold"


@pytest.fixture(scope="module")
def shared_slurm():
    with running_slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(shared_slurm):
    yield shared_slurm
    shared_slurm.clear()


@pytest.fixture
def launcher_for(slurm, tmp_path):
    @contextmanager
    def launcher_for(text, command=HOSTLESS, **env):
        options = {"env": slurm.env | env, "launcher": [*slurm.prefix, *command]}
        with Launcher(
            tmp_path / "it's 100%j", "slurm", client=slurm.login.as_client, **options
        ) as launcher:
            launcher.write(text)
            yield launcher

    return launcher_for


@pytest.fixture
def one_node(tiny_model):
    def one_node(*tables, **options):
        return toml(frontend(), engine(), ("[slurm]", options), *tables, model=tiny_model)

    return one_node


def failure(launcher):
    """The last line of a launch that fails."""
    result = launcher.launch()
    assert (result.returncode, result.stdout) == (1, "")
    launches.check_nothing_is_left(launcher)
    return result.stderr.splitlines()[-1]


def test_a_cluster_on_two_nodes_comes_up_answers_and_leaves_nothing(
    slurm, launcher_for, tiny_model, tmp_path
):
    comment = HOSTILE.format(tmp_path / "touched")
    options = ("[slurm]", {"comment": comment, "time": "30:00"})
    text = toml(frontend(), engine(count=2), options, model=tiny_model)
    with launcher_for(text, SBATCH_TIMELIMIT="5") as launcher:
        (url,) = launches.check_up(launcher)
        assert slurm.nodes["n1"].address in url
        (job,) = slurm.jobs()
        shown = slurm.show(job)
        assert f"Comment={comment}" in shown
        assert "TimeLimit=00:30:00" in shown
        assert "NumNodes=2 NumCPUs=8" in shown
        assert "MinMemoryNode=0" in shown
        assert SECRET.encode() not in slurm.stored()
        roles = launcher.status()[1]
        assert {roles[name].machine for name in ("engine-0", "engine-1")} == {"n1", "n2"}
        for role in roles.values():
            assert slurm.job_of(role.pid) == job
        launches.check_down(launcher)
        assert slurm.jobs() == []
    assert not (tmp_path / "touched").exists()


def test_a_job_that_was_cancelled_is_reported_and_keeps_its_logs(slurm, launcher_for, one_node):
    with launcher_for(one_node()) as launcher:
        launcher.up()
        (job,) = slurm.jobs()
        slurm.clear()
        launches.check_nothing_is_left(launcher)
        status = launcher.run("status")
        assert (status.returncode, status.stdout) == (
            3,
            f"The cluster is down (Slurm job {job} was cancelled).\n",
        )
        assert "Engine ready at" in launcher.run("logs", "engine").stdout
        assert launcher.run("down").returncode == 0


def test_inside_a_job_it_is_a_step_and_leaves_the_job_running(slurm, launcher_for, one_node):
    job = slurm.occupy("--nodes=2", "--exclusive")
    inherited = {"SLURM_JOB_ID": job, "SLURM_NTASKS": "8", "SLURM_LABELIO": "1"}
    with launcher_for(one_node(), **inherited) as launcher:
        launcher.complete(*launcher.up())
        assert slurm.jobs() == [job]
        assert slurm.job_of(launcher.status()[1]["engine-0"].pid) == job
        assert launcher.run("down").returncode == 0
        launches.check_nothing_is_left(launcher)
        assert (slurm.jobs(), slurm.steps(job)) == ([job], ["batch"])


def test_inside_too_small_a_job_it_asks_for_another(slurm, launcher_for, tiny_model):
    job = slurm.occupy("--nodelist=n1")
    text = toml(frontend(), engine(host="n2"), model=tiny_model)
    with launcher_for(text, SLURM_JOB_ID=job) as launcher:
        assert launcher.run("launch", "--via=slurm", "--dry-run").stdout.startswith("sbatch ")


def test_a_role_that_fails_on_one_node_ends_the_job(slurm, launcher_for, tmp_path):
    (tmp_path / "empty").mkdir()
    groups = frontend(host="n1"), engine(host="n2")
    with launcher_for(toml(*groups, model=tmp_path / "empty")) as launcher:
        launches.check_failed_launch(launcher, "engine-0", "config.json")
    assert slurm.jobs() == []


def test_a_node_without_hostless_is_named(slurm, launcher_for, tiny_model, tmp_path):
    missing = ("[machine.n2]", {"hostless": "/" + HOSTILE.format(tmp_path / "touched")})
    text = toml(frontend(host="n1"), engine(host="n2"), missing, model=tiny_model)
    with launcher_for(text) as launcher:
        assert "n2 cannot run `hostless`" in failure(launcher)
    assert slurm.jobs() == []
    assert not (tmp_path / "touched").exists()


def test_only_the_nodes_that_need_gpus_ask_for_them(slurm, launcher_for, tiny_model):
    """n2's GPUs exist only in Slurm's belief, so the launch ends at that node's check."""
    on_gpus = ("[[engine]]", {"gpus": 2})
    with launcher_for(toml(frontend(), engine(), on_gpus, pool(), model=tiny_model)) as launcher:
        result = launcher.launch()
    assert result.returncode == 1
    job = re.search(r"Slurm job (\d+) runs on n2 and n1", result.stderr)[1]
    with_gpus, without = slurm.show(job).split("\n\n")
    assert "gpu:2" in with_gpus
    assert "gres" not in without
    assert re.search(r"n2.*GPU", result.stderr)
    assert slurm.jobs() == []


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"partition": "nowhere"}, "invalid partition specified: nowhere"),
        ({"gres": "gpu:8"}, "Requested node configuration is not available"),
        ({"time": "3:00:00"}, "can never start (PartitionTimeLimit)"),
    ],
)
def test_a_refused_job_gives_slurms_reason(slurm, launcher_for, one_node, options, said):
    with launcher_for(one_node(**options)) as launcher:
        assert said in failure(launcher)
    assert slurm.jobs() == []


def test_a_pending_job_shows_its_reason_and_ctrl_c_cancels_it(slurm, launcher_for, one_node):
    other = slurm.occupy("--nodes=2", "--exclusive")
    with launcher_for(one_node()) as launcher:
        launch = launcher.start("launch", "--via=slurm")
        try:
            wait_until(lambda: "is pending (Resources)" in launch.output(), "the reason")
            launch.process.send_signal(signal.SIGINT)
            assert launch.finish() != 0
        finally:
            launch.__exit__()
    assert slurm.jobs() == [other]


def test_the_wait_in_the_queue_is_bounded(slurm, launcher_for, one_node):
    impatient = (
        "import runpy, hostless.cluster.launch.slurm_queue as queue; queue.QUEUE_SECONDS = 0.6; "
        "runpy.run_module('hostless.cli', run_name='__main__')"
    )
    with launcher_for(one_node(hold=True), [sys.executable, "-Pc", impatient]) as launcher:
        assert re.search(r"After 0.01 minutes.*pending \(JobHeld.*`deadline`", failure(launcher))
    assert slurm.jobs() == []


def test_a_dry_run_prints_what_a_shell_can_submit(slurm, launcher_for, one_node):
    comment = HOSTILE.format("/dev/null")
    with launcher_for(one_node(hold=True, comment=comment)) as launcher:
        printed = launcher.run("launch", "--via=slurm", "--dry-run").stdout
        assert slurm.jobs() == []
        assert list(launcher.folder.iterdir()) == [launcher.file]
    job = slurm.run("sh", input=printed)
    assert f"Comment={comment}" in slurm.show(job)
    assert slurm.run("scontrol", "write", "batch_script", job, "-") in printed
    assert "engine-0: hostless engine" in printed


def test_away_from_slurm_it_says_where_to_run(launcher_for, one_node, tmp_path):
    with launcher_for(one_node(), ["env", f"PATH={tmp_path}", *HOSTLESS]) as launcher:
        assert "run this on a login node of Slurm" in failure(launcher)
