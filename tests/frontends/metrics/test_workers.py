"""Two real workers in front of two real engines."""

import json
import re
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.clients import Stream, complete, write_long_model
from support.processes import Engine, Frontend, gone, wait_until
from support.scrapes import Scrape, scrape_when

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[3] / "docs"
# The connections of so many scrapes reach both workers.
SCRAPES = 12


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    model = write_long_model(tmp_path_factory.mktemp("long"))
    flags = ["--threads", 1, "--max-num-seqs", 1, "--served-model-name", "tiny"]
    with ExitStack() as stack:
        first, second = map(stack.enter_context, [Engine(model, *flags), Engine(model, *flags)])
        frontend = stack.enter_context(Frontend(first, "--engine", second.address, "--workers", 2))
        scrape_when(frontend.url, lambda s: s("frontend_workers") == s("kv_sources") == 2)
        yield SimpleNamespace(frontend=frontend, url=frontend.url, engines=[first, second])


def counters(scrape):
    """Not the nodes', as on a loaded machine one worker may hold an older page than the other."""
    kept = (family for family in scrape.families if family.type in ("counter", "histogram"))
    samples = (sample for family in kept for sample in family.samples)
    return {(s.name, *s.labels.values()): s.value for s in samples if "node" not in s.labels}


def test_any_worker_reports_the_requests_of_all_and_each_engine_once(servers):
    before = Scrape(servers.url)
    usages = [complete(servers.frontend, 3, prompt=[7] * 40)[1]["usage"] for _ in range(SCRAPES)]
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    assert cached > 0
    for _ in range(SCRAPES):
        now = Scrape(servers.url)
        for name, rise in {
            "request_success_total": SCRAPES,
            "http_requests_total": SCRAPES,
            "e2e_request_latency_seconds_count": SCRAPES,
            "generation_tokens_total": 3 * SCRAPES,
            "prefix_cache_queries_total": 40 * SCRAPES,
            "prefix_cache_hits_total": cached,
        }.items():
            assert now(name) - (before(name) or 0) == rise, name
    for label, engine in enumerate(servers.engines):
        status = engine.status()
        assert now("engine_info", engine=str(label), node=engine.address) == 1
        assert now("generation_tokens_total", engine=str(label)) == status.generated_tokens
        assert now("cache_config_info", engine=str(label), num_gpu_blocks=str(status.total_blocks))
        assert now("node_total_blocks", node=engine.address) == status.total_blocks


def test_gauges_follow_the_requests_that_run(servers):
    def load(scrape):
        running, waiting = scrape("num_requests_running"), scrape("num_requests_waiting")
        return running, waiting, scrape("ring_request_credits_in_use")

    with Stream(servers.frontend):
        busy = scrape_when(servers.url, lambda scrape: load(scrape) == (1, 0, 1))
    assert 0 < busy("kv_cache_usage_perc") <= 1
    assert busy("ring_request_credits") > 0
    idle = scrape_when(servers.url, lambda scrape: load(scrape) == (0, 0, 0))
    assert idle("kv_cache_usage_perc") == 0
    assert idle("request_success_total", finished_reason="abort") == 1


def test_all_that_the_dashboard_asks_for_is_in_a_scrape(servers):
    complete(servers.frontend)
    scrape = Scrape(servers.url)
    dashboard = json.loads((DOCS / "grafana-dashboard.json").read_text())
    variables = dashboard["templating"]["list"]
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    queries = [target["expr"] + target.get("legendFormat", "") for target in targets]
    queries += [variable["query"] for variable in variables if variable["type"] == "query"]
    assert len(queries) > 30
    for query in queries:
        selectors = re.findall(r"\$\{prefix\}:(\w+)(?:\{([^}]*)\})?", query)
        assert len(selectors) == query.count(":") > 0, query
        assert set(re.findall(r"\$\{?([a-z]\w*)", query)) <= {v["name"] for v in variables}
        lists = re.findall(r"by \(([^)]*)\)|\{\{(\w+)\}\}|, (\w+)\)$", query)
        shown = set(re.findall(r"\w+", " ".join(map(" ".join, lists))))
        for name, matchers in selectors:
            samples = scrape.select(name)
            assert samples, name
            matchers = dict(re.findall(r'(\w+)=~?"([^"]*)"', matchers))
            assert shown | set(matchers) <= {"job", "instance", *samples[0].labels}, query
            for label, values in matchers.items():
                for value in [] if "$" in values else values.split("|"):
                    assert scrape.select(name, **{label: value}), query


def test_the_manual_lists_every_metric(servers):
    complete(servers.frontend)
    manual = (DOCS / "metrics.md").read_text().partition("## Left out")[0]
    for family in Scrape(servers.url).families:
        name = family.name.removeprefix("hostless:") + "_total" * (family.type == "counter")
        assert f"`{name}`" in manual


def test_no_counter_goes_back_when_workers_are_replaced_and_their_gauges_go(servers):
    frontend = servers.frontend
    with Stream(frontend):
        last = first = scrape_when(servers.url, lambda s: s("ring_request_credits_in_use") == 1)
        workers = [p for p in frontend.tree[0].children() if "worker" in " ".join(p.cmdline())]
        assert len(workers) == 2
        for worker in workers:
            worker.kill()
        wait_until(lambda: all(map(gone, workers)), "the workers' end")

    def replaced(now):
        nonlocal last
        before, after = counters(last), counters(now)
        assert not {key for key in after.keys() & before.keys() if after[key] < before[key]}
        last = now
        connections = now("fabric_connections_total") - first("fabric_connections_total")
        return now("frontend_workers") == 2 and connections >= 4

    scrape_when(servers.url, replaced, "both replacements")
    frontend.tree += frontend.tree[0].children(recursive=True)
    assert last("generation_tokens_total") >= first("generation_tokens_total") > 0
    assert last("ring_request_credits_in_use") == 0
    assert last("ring_request_credits") == first("ring_request_credits")
    assert complete(frontend)[0] == 200
    assert Scrape(servers.url)("generation_tokens_total") == last("generation_tokens_total") + 8
