"""Reads one [[frontend]], [[engine]] or [[pool]]."""

from collections import Counter
from collections.abc import Mapping

from .flags import OWNED, SECRET, Parsers
from .names import MOST_MACHINES, host_list, one_host
from .spec import Group, Kind
from .table import Table

MOST_GPUS = 64

_OWN_KEYS = {
    "engine": ("host", "hosts", "count", "port", "gpus", "model"),
    "frontend": ("host", "hosts", "count", "port", "bind"),
    "pool": ("host", "hosts", "count", "port"),
}
_ONLY_AT_THE_TOP = ("format", "name", "model", "etcd", "hostless")
# What a flag does nothing without. The role would say so too, but only once it had started.
_NEEDS = {
    "disk": "disk-size",
    "disk-size": "disk",
    "ssl-keyfile": "ssl-certfile",
    "ssl-ca-certs": "ssl-certfile",
}


def read_group(
    kind: Kind,
    table: Table,
    parsers: Parsers,
    model: str | None,
    shared_flags: Mapping[str, tuple[str, ...]],
) -> Group:
    parser, own = parsers[kind], _OWN_KEYS[kind]
    table.refuse_others([*own, *parser.by_key], f"[[{kind}]]", lambda key: _advice(key, parsers))
    keys = [key for key in table.values if key in parser.by_key and key not in own]
    flags = {**shared_flags, **parser.read(table, keys)}
    for key in parser.required_keys:
        if key not in table:
            table.refuse("", f"[[{kind}]] lacks `{key}`; add it, as for `hostless {kind} --{key}`.")
    for key in keys:
        if key in _NEEDS and _NEEDS[key] not in table:
            table.refuse(key, f"`{key}` needs `{_NEEDS[key]}`; add that too.")
    env = _api_key(table) if flags.pop(SECRET, None) is not None else {}

    gpus = _gpus(table) if kind == "engine" else ()
    if gpus:
        if table.values.get("device") == "cpu":
            table.refuse("gpus", 'An engine with device = "cpu" uses no `gpus`; remove one.')
        flags["device"] = ("--device=cuda",)
    hosts, count = _machines(table)
    return Group(
        kind=kind,
        hosts=hosts,
        count=count,
        port=table.port("port"),
        bind=one_host(table, "bind") if kind == "frontend" else None,
        gpus=gpus,
        model=(table.text("model", "Qwen/Qwen3-8B") or model) if kind == "engine" else None,
        flags=flags,
        settings=parser.settings(flags),
        env=env,
        line=table.line(),
        key_lines={key: table.line(key) for key in table.values},
    )


def homes_of(key: str, parsers: Parsers) -> str:
    """The headings under which a key may stand."""
    kinds = [kind for kind, parser in parsers.items() if key in (*parser.by_key, *_OWN_KEYS[kind])]
    return "" if key in OWNED else " or ".join(f"[[{kind}]]" for kind in kinds)


def _advice(key: str, parsers: Parsers) -> str | None:
    if key in _ONLY_AT_THE_TOP:
        return "move it to the top of the file, above the first table."
    if homes := homes_of(key, parsers):
        return f"move it under {homes}."
    if key in ("address", "env"):
        return "move it under [machine.NAME]."
    if key.endswith("parallel-size"):
        return "a model runs on one GPU, and `gpus` starts an engine on each."
    return None


def _machines(table: Table) -> tuple[tuple[str, ...], int]:
    given = [key for key in table.values if key in ("host", "hosts", "count")]
    if len(given) > 1:
        table.refuse(
            given[1], f"`{given[0]}` and `{given[1]}` both say where this runs; keep one of them."
        )
    hosts = host_list(table, "host") or host_list(table, "hosts")
    for host in {"0.0.0.0", "::"}.intersection(hosts):
        table.refuse(
            given[0],
            f"{host} is no machine; name the one that this runs on, and give a frontend "
            f'bind = "{host}" to listen on all its addresses.',
        )
    return hosts, len(hosts) or table.number("count", 1, MOST_MACHINES) or 1


def _gpus(table: Table) -> tuple[int, ...]:
    if "gpus" not in table:
        return ()
    value = table.values["gpus"]
    if type(value) is int and 1 <= value <= MOST_GPUS:
        return tuple(range(value))
    if value in (0, []):
        cause = 'names no GPU; write [0] for the first, or else remove it and set device = "cpu"'
    elif isinstance(value, list) and all(type(n) is int and 0 <= n < MOST_GPUS for n in value):
        [(commonest, times)] = Counter(value).most_common(1)
        if times == 1:
            return tuple(value)
        cause = f"has GPU {commonest} twice; remove one"
    else:
        cause = (
            f"is neither a count up to {MOST_GPUS} nor a list of GPUs' numbers; write 2 or [0, 1] "
            "for the first two, with no quotes"
        )
    table.refuse("gpus", f"`gpus` {cause}.")
    return ()


def _api_key(table: Table) -> dict[str, str]:
    """It goes by the environment, since every user of a machine can read a command line."""
    value = table.values[SECRET]
    keys = value if isinstance(value, list) else [value]
    if len(keys) != 1 or "api-key-file" in table:
        table.refuse(SECRET, f"`{SECRET}` is for a lone key; put several in an `api-key-file`.")
    elif not isinstance(keys[0], str) or not keys[0].strip():
        table.refuse(SECRET, f"`{SECRET}` is blank or no text; give it a key in quotes.")
    else:
        return {"HOSTLESS_API_KEY": keys[0]}
    return {}
