import json
from pathlib import Path

import pytest

from hostless.cli.arguments import LONGEST_SECONDS
from hostless.cli.cluster_file import load
from hostless.cli.parser import parse
from hostless.cluster.file.placement import Wanted, machines_wanted, place, place_locally

EXAMPLES = Path(__file__).parents[3] / "examples"
FORMATS = Path(__file__).parent / "formats"
ENGINE = 'model = "m"\n[[engine]]\n'


def layout(placement):
    return {machine.name: [role.name for role in machine.roles] for machine in placement.machines}


def parsed(placement, kind):
    """As the real command reads each role's arguments."""
    return [parse(role.arguments) for role in placement.of_kind(kind)]


def test_the_one_machine_example_needs_no_gpu_and_stays_on_loopback():
    placement = place_locally(load(EXAMPLES / "one-machine.toml"))
    assert layout(placement) == {"localhost": ["etcd-0", "engine-0", "frontend-0"]}
    assert {at.host for role in placement.machines[0].roles for at in role.listens} == {"127.0.0.1"}
    assert [engine.device for engine in parsed(placement, "engine")] == ["auto"]
    assert [role.url for role in placement.of_kind("frontend")] == ["http://127.0.0.1:8000"]


def test_an_engine_may_be_quantised(read):
    placement = place_locally(read(ENGINE + 'quantization = "int8"'))
    assert [engine.quantization for engine in parsed(placement, "engine")] == ["int8"]


def test_the_dpu_example_has_an_engine_on_each_gpu_and_none_on_the_dpus():
    spec = load(EXAMPLES / "dpu-frontends.toml")
    assert machines_wanted(spec) == Wanted({"dpu1": 0, "dpu2": 0, "gpu1": 8, "gpu2": 8}, ())
    placement = place(spec)
    assert layout(placement)["dpu2"] == ["frontend-1"]
    assert [(role.gpu, str(role.address)) for role in placement.of_kind("engine")] == [
        (gpu, f"10.0.0.{host}:{5600 + gpu}") for host in (1, 2) for gpu in range(8)
    ]
    assert {(e.device, e.fabric) for e in parsed(placement, "engine")} == {("cuda", "verbs")}
    assert [frontend.workers for frontend in parsed(placement, "frontend")] == [4, 4]


def test_the_prefill_example_puts_the_pool_and_the_frontend_beside_engines():
    spec = load(EXAMPLES / "prefill-decode.toml")
    assert machines_wanted(spec) == Wanted({}, (4, 4, 4))
    placement = place(spec, spec.ssh.hosts)
    assert {name: len(roles) for name, roles in layout(placement).items()} == {
        "gpu1": 7,
        "gpu2": 4,
        "gpu3": 4,
    }
    assert [e.role for e in parsed(placement, "engine")] == ["prefill"] * 4 + ["decode"] * 8
    assert [pool.memory for pool in parsed(placement, "pool")] == [128 << 30]


def test_a_file_of_format_1_keeps_its_meaning():
    """Operators keep such files, so these two are never edited."""
    spec = load(FORMATS / "1.toml")
    placement = place(spec, spec.ssh.hosts)
    expected = json.loads((FORMATS / "1.json").read_text())
    assert (spec.name, spec.slurm, placement.etcd) == tuple(expected["cluster"])
    assert (spec.ssh.user, spec.ssh.port) == ("ops", 2222)
    assert (spec.ssh.config, spec.ssh.identity_file) == (FORMATS / "ssh_config", Path("/keys/id"))
    assert {m.name: [m.address, m.hostless, m.env] for m in placement.machines} == (
        expected["machines"]
    )
    roles = {role.name: (m.name, role) for m in placement.machines for role in m.roles}
    assert roles.keys() == expected["roles"].keys()
    for name, (machine, address, gpu, words) in expected["roles"].items():
        found, role = roles[name]
        assert (found, str(role.address), role.gpu) == (machine, address, gpu)
        assert set(words.split()) <= set(role.arguments)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("max-num-seqs", "max_num_seqs").replace("peer-", "peer_"),
        lambda text: text.replace("[[pool]]", "[pool]").rstrip(),
        lambda text: text.replace("gpus = 2", "gpus = [0, 1]").replace("8080", '"8080"'),
    ],
    ids=["windows", "utf-16", "underscores", "single brackets", "values"],
)
def test_other_ways_to_write_a_file_read_the_same(read, saved):
    text = (FORMATS / "1.toml").read_text() + '[[frontend]]\nchat-template = """{{ a }}\n\tb"""\n'
    assert saved(text) != text
    assert place(read(saved(text)), "ab") == place(read(text), "ab")


@pytest.mark.parametrize("text", ["my models/é", "-m", "$(touch x); `y` 'a' \"b\" %s \\ #", "a=b"])
def test_odd_text_reaches_the_commands_unchanged(read, text):
    template = f"{{{{ a }}}}\n{text}"
    placement = place_locally(
        read(
            f"model = {json.dumps(text)}\n[[engine]]\nkv_events_topic = {json.dumps(text)}\n"
            f"[[frontend]]\nchat-template = {json.dumps(template)}"
        )
    )
    [engine], [frontend] = parsed(placement, "engine"), parsed(placement, "frontend")
    assert (engine.model, engine.kv_events_topic, frontend.chat_template) == (text, text, template)


def test_secrets_travel_only_in_the_environment(read):
    spec = read(ENGINE + '[[frontend]]\napi-key = "hush"\n[env]\nHF_TOKEN = "hush too"')
    placement = place_locally(spec)
    assert placement.of_kind("frontend")[0].env == {"HOSTLESS_API_KEY": "hush"}
    assert placement.of_kind("engine")[0].env == {}
    assert placement.machines[0].env == {"HF_TOKEN": "hush too"}
    assert "hush" not in repr((spec, placement))


@pytest.mark.parametrize(("count", "workers"), [(1, 1), (2, 8), (3, 7), (1, 63)])
def test_engines_have_a_slot_for_every_worker_and_the_launcher(read, count, workers):
    spec = read(ENGINE + f"[[frontend]]\ncount = {count}\nworkers = {workers}")
    [engine] = parsed(place_locally(spec), "engine")
    assert engine.max_frontends >= max(count * workers + 1, 16)


def test_default_ports_step_aside_for_those_in_the_file(read):
    spec = read(ENGINE + "count = 2\n[[engine]]\nport = 5600\ntcp-port = 5380\n[frontend]\ncount=2")
    [machine] = place_locally(spec).machines
    ports = [[at.port for at in role.listens] for role in machine.roles]
    assert ports == [[5379, 5381], [5601], [5602], [5600, 5380], [8000], [8001]]


def test_machines_at_one_address_get_different_ports(read):
    placement = place(read(ENGINE + "count = 2"), "ab", dict.fromkeys("ab", "127.0.0.1"))
    assert [role.address.port for role in placement.of_kind("engine")] == [5600, 5601]


def test_a_node_known_by_name_listens_everywhere_and_advertises_the_name(read):
    placement = place(read(ENGINE + 'hosts = ["gpu1", "fd00::2"]'))
    by_name, by_number = (role.arguments for role in placement.of_kind("engine"))
    assert by_name[1:3] == ("--listen=0.0.0.0:5600", "--advertise=gpu1:5600")
    assert by_number[1:3] == ("--listen=[fd00::2]:5600", "--etcd=http://gpu1:5379")


def test_a_frontend_waits_for_a_download_as_long_as_any_launch_does(read):
    spec = read(ENGINE + "[[frontend]]\n[[frontend]]\nconnect-timeout = 5")
    frontends = parsed(place_locally(spec), "frontend")
    assert [frontend.connect_timeout for frontend in frontends] == [LONGEST_SECONDS, 5]


def test_a_subscribers_address_is_the_same_for_every_engine(read):
    placement = place_locally(read(ENGINE + 'gpus = 2\nkv-events = "tcp://router:5557"'))
    assert {engine.kv_events for engine in parsed(placement, "engine")} == {"tcp://router:5557"}


def test_counts_take_machines_that_nothing_else_names_first(read):
    spec = read(ENGINE + 'gpus = [3]\n[[engine]]\nhost = "b"\n[[frontend]]\nhost = "a"')
    assert machines_wanted(spec) == Wanted({"a": 0, "b": 0}, (4,))
    assert layout(place(spec, "abc"))["c"] == ["engine-0"]
    assert layout(place(spec, "ab"))["a"] == ["engine-0", "frontend-0"]


def test_frontends_beyond_the_engines_machines_get_their_own(read):
    spec = read(ENGINE + "gpus = 1\n[[frontend]]\ncount = 2")
    assert machines_wanted(spec).more == (1, 0)
    assert layout(place(spec, "abc")) == {
        "a": ["etcd-0", "engine-0", "frontend-0"],
        "b": ["frontend-1"],
    }


def test_a_file_that_names_an_etcd_and_no_frontend_only_adds_its_nodes(read):
    spec = read('etcd = "http://a:2379/chat"\n' + ENGINE + 'role = "decode"')
    placement = place_locally(spec)
    assert layout(placement) == {"localhost": ["engine-0"]}
    assert "--etcd=http://a:2379/chat" in placement.of_kind("engine")[0].arguments


@pytest.mark.parametrize(
    ("file", "name"),
    [("a.b.toml", "a.b"), ("-my cluster (1).toml", "my-cluster-1"), ("é", "cluster")],
)
def test_the_name_comes_from_the_files(read, file, name):
    assert read(ENGINE, file).name == name


def test_relative_paths_start_at_the_file(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/c.toml").write_text('hostless = "bin/hostless"\n' + ENGINE)
    monkeypatch.chdir(tmp_path)
    [machine] = place_locally(load("in/c.toml")).machines
    assert (machine.folder, machine.hostless) == (f"{tmp_path}/in", f"{tmp_path}/in/bin/hostless")
