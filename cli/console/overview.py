"""Lays out what `hostless top` shows, as plain lines that fit a width."""

from collections.abc import Sequence

from ...bench.reply import one_line
from ...bench.table import format_table
from .readings import Window

_NOTHING = "-"
_BAR_CELLS = 10
_HEADING_WIDTH = 10
# As the terminal narrows, columns go in this order.
_EXPENDABLE = (
    *("PULLED/S", "PREEMPTED", "BACKLOG", "CREDITS", "KV", "CACHED", "HITS", "PROMPT/S", "NODE"),
    *("STATE", "MODEL", "USED", "TOKENS/S"),
)


def overview(window: Window, width: int) -> list[str]:
    lines = []
    for heading, items in _summary(window).items():
        lines += _wrap(heading, items, width)
    now = window.now
    # The counters of an engine that has left stay, but its engine_info does not.
    labels = now.values_of("engine", "engine_info") or now.values_of("engine")
    engines = [_engine_row(window, engine) for engine in labels]
    needless = {
        "MODEL": len(now.values_of("model_name")) < 2,
        "NODE": all(row["NODE"] == row["ENGINE"] for row in engines),  # as for etcd's engines
    }
    engines = [{name: row[name] for name in row if not needless.get(name)} for row in engines]
    engine_nodes = now.values_of("node", "engine_info")
    others = [node for node in now.values_of("node", "node_up") if node not in engine_nodes]
    for rows in (engines, [_pool_row(window, node) for node in others]):
        lines += ["", *_table(rows, width)] if rows else []
    return lines


def _summary(window: Window) -> dict[str, list[str]]:
    now = window.now

    def ended(*reasons: str) -> str:
        rates = [window.rate("request_success_total", finished_reason=why) for why in reasons]
        return _amount(None if None in rates else sum(filter(None, rates)), "/s")

    def spread(name: str) -> str:
        middle, tail = (_duration(window.quantile(name, share)) for share in (0.5, 0.99))
        return f"p50 {middle} p99 {tail}"

    return {
        "Server": [
            one_line(", ".join(now.values_of("model_name"))),
            f"workers {_amount(now.total('frontend_workers'))}",
            f"failovers {_amount(now.total('failovers_total'))}",
        ],
        "Requests": [
            f"running {_amount(now.total('num_requests_running'))}",
            f"waiting {_amount(now.total('num_requests_waiting'))}",
            f"finished {ended('stop', 'length')}",
            f"cancelled {ended('abort')}",
            f"failed {ended('error')}",
        ],
        "Tokens": [
            f"generated {_amount(window.rate('generation_tokens_total'), '/s')}",
            f"prompt {_amount(window.rate('prompt_tokens_total'), '/s')}",
            f"cache hits {_hits(window)}",
        ],
        "Latency": [
            f"first token {spread('time_to_first_token_seconds')}",
            f"next token {spread('inter_token_latency_seconds')}",
        ],
    }


def _engine_row(window: Window, engine: str) -> dict[str, str]:
    now = window.now
    node = next(iter(now.values_of("node", "engine_info", engine=engine)), _NOTHING)
    model = next(iter(now.values_of("model_name", "engine_info", engine=engine)), "")

    def amount(name: str) -> str:
        return _amount(now.total(name, engine=engine))

    held = now.total("kv_cache_usage_perc", engine=engine)
    return {
        "ENGINE": one_line(engine),
        "MODEL": one_line(model) or _NOTHING,
        "NODE": one_line(node),
        "STATE": _state(now.total("node_up", node=node)),
        "RUN": amount("num_requests_running"),
        "WAIT": amount("num_requests_waiting"),
        "KV": _bar(held),
        "USED": _percent(held, 1),
        "CACHED": _cached(window, node),
        "HITS": _hits(window, engine=engine),
        "TOKENS/S": _amount(window.rate("generation_tokens_total", engine=engine)),
        "PROMPT/S": _amount(window.rate("prompt_tokens_total", engine=engine)),
        "CREDITS": f"{amount('ring_request_credits_in_use')}/{amount('ring_request_credits')}",
        "BACKLOG": amount("ring_backlog"),
        "PREEMPTED": amount("num_preemptions_total"),
        "PULLED/S": _amount(window.rate("kv_pulled_bytes_total", node=node), "B"),
    }


def _pool_row(window: Window, node: str) -> dict[str, str]:
    return {
        "POOL": one_line(node),
        "STATE": _state(window.now.total("node_up", node=node)),
        "BLOCKS": _amount(window.now.total("node_total_blocks", node=node)),
        "CACHED": _cached(window, node),
    }


def _cached(window: Window, node: str) -> str:
    total = window.now.total
    return _percent(total("node_cached_blocks", node=node), total("node_total_blocks", node=node))


def _hits(window: Window, **wanted: str) -> str:
    hits, queries = (window.rate(f"prefix_cache_{n}_total", **wanted) for n in ("hits", "queries"))
    return _percent(hits, queries)


def _table(rows: Sequence[dict[str, str]], width: int) -> list[str]:
    def lay_out(dropped: Sequence[str]) -> list[str]:
        columns = [column for column in rows[0] if column not in dropped]
        cells = [[row[column] for column in columns] for row in rows]
        return format_table([columns, *cells], gap=2).splitlines()

    layouts = (lay_out(_EXPENDABLE[:count]) for count in range(len(_EXPENDABLE)))
    fitting = (lines for lines in layouts if max(map(len, lines)) <= width)
    return next(fitting, None) or lay_out(_EXPENDABLE)


def _wrap(heading: str, items: Sequence[str], width: int) -> list[str]:
    lines = [heading.ljust(_HEADING_WIDTH) + items[0]]
    for item in items[1:]:
        if len(longer := f"{lines[-1]}   {item}") <= width:
            lines[-1] = longer
        else:
            lines.append(" " * _HEADING_WIDTH + item)
    return lines


def _state(up: float | None) -> str:
    return _NOTHING if up is None else "up" if up else "DOWN"


def _bar(share: float | None) -> str:
    filled = round(min(max(share or 0, 0), 1) * _BAR_CELLS)
    return _NOTHING if share is None else ("#" * filled).ljust(_BAR_CELLS, ".")


def _percent(part: float | None, whole: float | None) -> str:
    return f"{part / whole:.0%}" if part is not None and whole else _NOTHING


def _amount(value: float | None, unit: str = "") -> str:
    if value is None:
        return _NOTHING
    for size, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= 10 * size:
            return f"{value / size:.0f}{prefix}{unit}"
    return (f"{value:.1f}" if value < 10 and value % 1 else f"{value:.0f}") + unit


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return _NOTHING
    return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"
