"""In each file here, | ends a line, and #! marks the line that the one message must name."""

import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hostless.cli.cluster_file import load
from hostless.cli.parser import parse
from hostless.cluster.file.placement import place, place_locally
from hostless.cluster.file.problems import MOST_PROBLEMS, ClusterFileError
from hostless.errors import HostlessError

M = 'model = "m"|'
E = M + "[[engine]]|"
F = E + "[[frontend]]|"
P = E + '[[pool]]|memory = "1GiB"|'

KEYS = [
    ('modle = "m" #!|[[engine]]', "no key `modle`; did you mean `model`?"),
    ('Model = "m" #!|[[engine]]', "did you mean `model`?"),
    (M + "[[engines]] #!", "did you mean `engine`?"),
    (E + "[slrum] #!|time = 1", "did you mean `slurm`?"),
    (E + "max_modle_len = 1 #!", "did you mean `max-model-len`?"),
    (E + "--max-model-len = 1 #!", "did you mean `max-model-len`?"),
    (E + "gpu = 1 #!", "did you mean `gpus`?"),
    (E + "workers = 2 #!", "move it under [[frontend]]"),
    (E + 'name = "a" #!', "move it to the top"),
    (E + "[engine.env] #!|A = 1", "move it under [machine.NAME]"),
    (E + "tensor-parallel-size = 2 #!", "a model runs on one GPU"),
    (M + "max-model-len = 1 #!|[[engine]]", "move it under [[engine]]"),
    (E + "tether = 1 #!", "no key `tether`"),
    (E + "max-num-seqs = 1|max_num_seqs = 2 #!", "given twice"),
    (F + "workers = 1|api-server-count = 2 #!", "are one setting"),
    (E + '[ssh]|usr = "a" #!', "did you mean `user`?"),
    (E + "[ssh]|zzz = 1 #!", "use one of user, port,"),
    (E + '[slurm]|partiton = "a" #!', "did you mean `partition`?"),
    (E + '[slurm]|p = "a" #!', "sbatch"),
    (E + '[etcd]|url = "http://a" #!', 'write etcd = "http://..."'),
    (E + 'host = "gpu1"|[machine.gpu1]|adress = "a" #!', "did you mean `address`?"),
    (E + 'host = "gpu1"|[machine.gpu-1] #!', "Nothing runs on gpu-1; did you mean gpu1?"),
    (E + "[machine.gpu1.lab] #!", "put a name with dots in quotes"),
    (E + '[machine]|address = "a" #!', "as in [machine.gpu1]"),
]
VALUES = [
    (E + 'role = "Decod" #!', 'did you mean "decode"?'),
    (M + 'fabric = "rdma" #!|[[engine]]', "use one of auto, shm, verbs, tcp"),
    (E + "max-model-len = 0 #!", "no whole number from 1"),
    (E + "max-model-len = true #!", "is true or false; give it a number"),
    (E + "max-model-len = [1] #!", "is a list"),
    (E + "seed = 2020-01-01 #!", "is a date"),
    (E + 'enable-prefix-caching = "false" #!', "give it true or false"),
    (E + "count = 0 #!", "from 1 to 512"),
    (E + "count = true #!", "give it a whole number"),
    (E + "port = 65536 #!", "from 1 to 65535"),
    (E + "port = 0 #!", "from 1 to 65535"),
    (E + "gpus = 0 #!", "write [0] for the first"),
    (E + "gpus = true #!", "write 2 or [0, 1]"),
    (E + 'gpus = "1" #!', "with no quotes"),
    (E + "gpus = [-1] #!", "write 2 or [0, 1]"),
    (E + 'gpus = 1 #!|device = "cpu"', "remove one"),
    ("model = 7 #!|[[engine]]", "give it text in quotes"),
    ('model = " " #!|[[engine]]', "is blank"),
    (M + "engine = 2 #!", "under [[engine]]"),
    (E + "[[ssh]] #!", "under [ssh]"),
    (E + "[[pool]] #!", "lacks `memory`"),
    (E + "[[pool]]|memory = 64 #!", "such as 64GiB"),
    (P + 'disk = "kv" #!', "needs `disk-size`"),
    (F + 'ssl-keyfile = "k" #!', "needs `ssl-certfile`"),
    (F + 'served-model-name = ["a", "--port"] #!', "would pass for a flag"),
    (F + 'workers = "--" #!', "would pass for a flag"),
    (F + 'chat-template = "{' + "x" * 100_000 + '" #!', "keep it in a file"),
    (M + 'etcd = "ftp://a" #!|[[engine]]', "no URL of etcd"),
    (M + "etcd = true #!|[[engine]]", "a URL in quotes"),
    (E + "[env]|A = true #!", "text in quotes"),
    (E + '[env]|"A=B" = "c" #!', "no variable's name"),
    (E + '[env]|A = "\\u0000" #!', "null character"),
    ("format = 2 #!|unheard-of = 1", "has format 2, and this Hostless reads up to 1; upgrade it"),
    ('format = "one" #!|' + E, "a whole number"),
]
NAMES = [
    (E + 'host = "-oProxyCommand=x" #!', "start with a letter or digit"),
    (E + 'host = "a\\nb" #!', "no host's name"),
    (E + 'host = "$(id)" #!', "no host's name"),
    (E + 'host = "me@gpu1" #!', "`user` under [ssh]"),
    (E + 'host = "gpu1:22" #!', "no scheme or port"),
    (E + 'hosts = "gpu1, gpu2" #!', "as a list"),
    (E + "hosts = [] #!", "needs names"),
    (E + 'hosts = ["gpu1", "gpu[1-2]"] #!', "names gpu1 twice"),
    (E + 'hosts = "gpu[2-1]" #!', "no host's name"),
    (E + 'hosts = "gpu[1-999999999]" #!', "over 512 machines"),
    (E + 'host = "a"|count = 1 #!', "keep one"),
    (F + 'host = "0.0.0.0" #!', 'bind = "0.0.0.0"'),
    (E + '[machine.a]|address = "0.0.0.0" #!', "Nobody can dial"),
    (E + '[machine."-a"] #!', "no host's name"),
    (E + '[ssh]|user = "-l" #!', "no user's name"),
    (E + '[ssh]|hosts = ["-J"] #!', "no host's name"),
    ('name = "../a" #!|' + E, "cannot name a cluster"),
    ('hostless = "-x" #!|' + E, "would pass for an option"),
    (E + '[slurm]|comment = "a\\nrm x" #!', "control character"),
    (E + '[slurm]|"zz\\nyy" = 1 #!', "sbatch has no option"),
]
OWNED = [
    (E + 'listen = "a:1" #!', "sets --listen itself; give `port`"),
    (E + 'etcd = "http://a" #!', "at the top of the file"),
    (F + 'engine = "a:1" #!', "add an [[engine]]"),
    (E + "[slurm]|nodes = 2 #!", "a `count`"),
    (E + '[slurm]|outp = "a" #!', "The launcher decides"),
    (E + '[env]|HOSTLESS_CLUSTER_KEY = "hush" #!', "where you run `hostless launch`"),
    (M + 'etcd = "http://me:hush@a" #!|[[engine]]', "ETCDCTL_PASSWORD"),
    (F + 'api-key = ["hush", "hush2"] #!', "`api-key-file`"),
    (F + 'api-key = "hush" #!|api-key-file = "k"', "`api-key-file`"),
    (F + 'api-key = "" #!', "is blank"),
    (F + "api-key = [] #!", "lone key"),
    (F + 'apikey = "hush" #!', "did you mean `api-key`?"),
    (F + "api-key = hush #!", "put text in quotes"),
]
TWICE = [
    (E + "gpus = [0, 1, 0] #!", "GPU 0 twice"),
    (
        E + 'hosts = ["a", "b"]|gpus = 2|[[engine]]|host = "b"|gpus = [1, 2] #!',
        "uses GPU 1 on b, and so does the engine on line 4",
    ),
    (E + 'host = "a"|gpus = 1|[[engine]] #!|host = "a"', "GPU 0 on a by default"),
    (E + 'host = "a"|device = "cuda"|[[engine]]|host = "a"|gpus = 1 #!', "line 2 by default"),
    (E + "port = 9000|[[frontend]]|port = 9000 #!", "so does the engine on line 3"),
    (E + "port = 8999|gpus = 2|[[frontend]]|port = 9000 #!", "each GPU's engine takes the next"),
    (E + "port = 8000|[[frontend]] #!", "port 8000 on machine 1 by default"),
    (E + "port = 8000 #!", "so does the frontend on line 1 by default"),
    (E + "port = 9000|tcp-port = 9000 #!", "another `tcp-port`"),
    (E + 'port = 9000|kv-events = "tcp://*:9000" #!', "another `kv-events`"),
    (E + "port = 9000|[etcd]|peer-port = 9000 #!", "another `peer-port`"),
    (E + 'gpus = 2|kv-events = "ipc://kv" #!', "Several engines"),
    (E + "gpus = 2|port = 65535 #!", "run past 65535"),
    (
        P + 'disk = "d"|disk-size = "1G"|[[pool]]|memory = "1G"|disk = "d/" #!|disk-size = "1G"',
        "the folder d",
    ),
]
WHOLE = [
    ("#!", "has no engine"),
    ("[[frontend]]|[[engine]] #!", "has no model"),
    (E + 'role = "decode" #!', "No engine prefills 'm'"),
    (E + '[[engine]]|role = "decode" #!', "No engine prefills 'm'"),
    (E + 'role = "prefill"|[[engine]]|model = "n"|role = "decode" #!', "No engine prefills 'n'"),
    (E + 'role = "prefil" #!|[[engine]]|role = "decode"', 'did you mean "prefill"?'),
    (E + 'role = "prefill" #!|enable-prefix-caching = false', "prefix cache, which is off"),
    (E + '[[engine]]|model = "n"|served-model-name = "m" #!', "other model on line 2"),
    (E + 'served-model-name = ["a", "b"] #!', "takes one name"),
    (F + 'served-model-name = "a" #!|[[engine]]|model = "n"', "several models"),
    (E + "max-frontends = 4 #!|[[frontend]]|count = 2|workers = 2", "need 5 slots"),
    (F + "count = 2|workers = 32 #!", "64 workers in all"),
    (E + 'fabric = "tcp" #!|[[frontend]]|fabric = "verbs"', "give them one `fabric`"),
    (M + "[[engine]] #!|count = 65|gpus = 8", "over 512 engines"),
]
NOT_TOML = [
    (r'model = "C:\Users\me\llama" #!', "write a path with /"),
    (r'model = "models\llama" #!', "write a path with /"),
    (r'model = "models\tiny" #!|[[engine]]', "with / in place of each backslash"),
    (r"model = 'D:\models\llama' #!|[[engine]]", "is a Windows path"),
    (F + r'chat-template = "jinja\tools.jinja" #!', "with / in place of each backslash"),
    (E + "role = decode #!", "put text in quotes"),
    (E + "[[pool]]|memory = 64GiB #!", "put text in quotes"),
    ("model = “m” #!", "straight quotes"),
    ('model\xa0= "m" #!', "invisible character"),
    ("model: m #!", "key = value"),
    ("```toml #!|" + E + "```", "remove the fences"),
    (M + "// note #!", "comment with #"),
    (E + "enable-prefix-caching = False #!", "write true or false"),
    (E + "port = 1|port = 2 #!", "given twice"),
    (M + "[engine]|[engine] #!", "start each with [[engine]]"),
    (M + "[[engine] #!", "a table's heading"),
    (E + "gpus = [0 1] #!", "commas"),
    (E + "gpus = [0, #!", "This is not TOML"),
    ("a = " + "[" * 5000 + " #!", "too deep"),
]
CASES = [*KEYS, *VALUES, *NAMES, *OWNED, *TWICE, *WHOLE, *NOT_TOML]


def assert_refused(attempt, text, expected):
    lines = text.split("|")
    [marked] = [number for number, line in enumerate(lines, 1) if line.endswith("#!")]
    with pytest.raises(HostlessError) as refusal:
        attempt("\n".join(lines) + "\n")
    message = refusal.value.one_line()
    assert re.fullmatch(rf"\S+/cluster\.toml:{marked}: .+; .+[.?]", message)
    assert expected in message
    assert "hush" not in message


@pytest.mark.parametrize(("text", "expected"), CASES, ids=[case[1][:30] for case in CASES])
def test_a_mistake_gets_one_message_with_its_line_and_a_remedy(read, text, expected):
    assert_refused(read, text, expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (E + 'host = "elsewhere" #!', "use --via ssh"),
        (E + "count = 2|gpus = 1 #!", "Several engines of this group would use GPU 0"),
        (E + "gpus = 1|[[engine]]|gpus = 1 #!", "so does the engine on line 3"),
    ],
)
def test_what_one_machine_cannot_run_is_refused_locally(read, text, expected):
    read(text.replace("|", "\n"))
    assert_refused(lambda text: place_locally(read(text)), text, expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (E + "count = 3 #!", "`hosts` under [ssh]"),
        (E + 'count = 2 #!|[[engine]]|host = "a"', "`hosts` under [ssh]"),
        (E + 'count = 2|[[frontend]]|fabric = "shm" #!', "reaches no other machine"),
        (E + '[[pool]] #!|host = "localhost"|memory = "1G"', "[machine.localhost]"),
        (E + 'port = 9000|count = 2|[[frontend]]|host = "a"|port = 9000 #!', "port 9000 on a"),
    ],
)
def test_what_two_given_machines_cannot_run_is_refused(read, text, expected):
    read(text.replace("|", "\n"))
    assert_refused(lambda text: place(read(text), ["a", "b"]), text, expected)


def test_every_problem_is_reported_at_once_in_the_order_of_the_lines(read):
    text = (
        E + 'role = "decode"|gpus = 1|host = "a"|sed = 1|[[engine]]|host = "a"|gpus = 1|[ssh]|x=1'
    )
    with pytest.raises(ClusterFileError) as refusal:
        read(text.replace("|", "\r\n"))
    heading, *lines = refusal.value.one_line().split("\n")
    assert heading == "4 problems:"
    assert [line.split(":")[1] for line in lines] == ["3", "6", "9", "11"]


def test_problems_are_bounded(read):
    with pytest.raises(ClusterFileError) as refusal:
        read("".join(f"key{n} = 1\n" for n in range(1000)))
    assert len(refusal.value.problems) == MOST_PROBLEMS


def test_lines_are_counted_past_values_that_look_like_toml(read):
    text = (
        """model = "a # [ '" # it's " [|[[frontend]]|chat-template = '''{{ x }}|[[engine]]|"'''|"""
        '''metrics-prefix = """\\|  a"""|allowed-origins = [ # ]|  "*",|]|'''
        """[["engine"]]|[[ engine ]]|'seed' = -1 #!"""
    )
    assert_refused(read, text, "`seed`")
    assert_refused(read, M + "engine = [ #!|{seed = -1},|]", "`seed`")


def test_a_file_that_cannot_be_read_is_named(read, tmp_path):
    for attempt, expected in [
        (lambda: load(tmp_path / "gone.toml"), "gone.toml .No such file"),
        (lambda: load(tmp_path), "Is a directory"),
        (lambda: read("#" * (2**20 + 1)), "cluster.toml is over 1 MiB"),
        (lambda: read("# café".encode("cp1252")), "cluster.toml .* save it as UTF-8"),
    ]:
        with pytest.raises(HostlessError, match=expected):
            attempt()


ANY_LINE = st.builds(
    "{} = {}".format,
    st.sampled_from(
        re.findall(
            r"\S+",
            "model host hosts count port gpus role device etcd fabric bind workers api-key disk "
            "kv-events served-model-name allowed-origins env address name time engine machine",
        )
    ),
    st.sampled_from(
        re.findall(r"\S+", """0 2 1.5 nan true "" "a" "-a" "--" "::1" "a[1-2]" [] [1] ["a"] {}""")
    ),
)
ANY_TABLE = st.sampled_from(["[[engine]]", "[[frontend]]", "[etcd]", "[slurm]", "[machine.a]"])


@pytest.mark.slow
@settings(
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(ANY_LINE, max_size=1), st.lists(ANY_LINE | ANY_TABLE, max_size=3))
def test_any_file_is_refused_or_gives_commands_that_parse(read, top, rest):
    try:
        placement = place(read("\n".join([*top, "[[engine]]", 'model = "m"', *rest])), "wxyz")
    except HostlessError:
        return
    for role in [*placement.of_kind("engine"), *placement.of_kind("frontend")]:
        parse(role.arguments)
