from urllib.request import urlopen

import pytest
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from hostless.frontends.fleet.figures import NodeFigures
from hostless.nic.usage import Usage
from hostless.ringbuf.records import End, Final
from hostless.ringbuf.ring_use import RingUse
from hostless.ringbuf.status import Load, Status
from support.processes import Engine, Frontend, wait_until
from support.scrapes import Scrape


def samples(text, parse=text_string_to_metric_families):
    return {
        (sample.name.removeprefix("hostless:"), *sample.labels.values()): sample.value
        for family in parse(text.decode())
        for sample in family.samples
    }


def usage(*counts, connected):
    names = ["reads", "writes", "bytes_read", "bytes_written", "connections"]
    return Usage(**dict(zip(names, counts, strict=True)), connected=connected)


@pytest.mark.parametrize(
    ("accept", "parse"),
    [
        ("text/plain", text_string_to_metric_families),
        ("application/openmetrics-text", openmetrics.text_string_to_metric_families),
    ],
)
def test_each_fabrics_totals_are_reported_in_the_format_asked_for(server, accept, parse):
    server.fleet.totals = {
        "verbs": usage(1, 2, 3, 4, 5, connected=False),
        "tcp": usage(6, 7, 8, 9, 10, connected=True),
    }
    answer = server.request("GET", "/metrics", None, {"Accept": accept})
    assert answer.headers["Content-Type"].startswith(accept)
    assert b'hostless:fabric_bytes_total{fabric="tcp",operation="read"} 8' in answer.raw
    assert (
        samples(answer.raw, parse).items()
        >= {
            ("fabric_operations_total", "verbs", "read"): 1,
            ("fabric_operations_total", "verbs", "write"): 2,
            ("fabric_bytes_total", "verbs", "read"): 3,
            ("fabric_bytes_total", "verbs", "write"): 4,
            ("fabric_connections_total", "verbs"): 5,
            ("fabric_connected", "verbs"): 0,
            ("fabric_operations_total", "tcp", "read"): 6,
            ("fabric_operations_total", "tcp", "write"): 7,
            ("fabric_bytes_total", "tcp", "read"): 8,
            ("fabric_bytes_total", "tcp", "write"): 9,
            ("fabric_connections_total", "tcp"): 10,
            ("fabric_connected", "tcp"): 1,
            ("failovers_total",): 0,
            ("disaggregated_requests_total",): 0,
        }.items()
    )


@pytest.mark.parametrize(
    "accept", ["", "*/*", "text/plain;version=x.y", "application/openmetrics-text;version=1.x;é"]
)
def test_any_accept_header_gets_an_answer(server, accept):
    answer = server.request("GET", "/metrics/", None, {"Accept": accept})
    assert answer.status == 200
    assert b"hostless:generation_tokens_total" in answer.raw


def scrape(server, prefix="hostless"):
    return Scrape(f"http://127.0.0.1:{server.port}", prefix)


def test_every_name_takes_the_prefix_and_the_model_goes_by_its_served_name(start_server):
    name = 'my "model"\\é'
    server = start_server(metrics_prefix="vllm", served_model_name=[name, "alias"])
    server.complete(model="alias")
    found = scrape(server, "vllm")
    assert {family.name.partition(":")[0] for family in found.families} == {"vllm"}
    (sample,) = found.select("request_success_total", finished_reason="stop")
    assert sample.labels == {"model_name": name, "engine": "0", "finished_reason": "stop"}
    assert sample.value == 1


def test_size_buckets_end_at_the_models_length_and_are_written_as_vllm_writes_them(server):
    server.complete(prompt=[7] * 505, max_tokens=1)
    buckets = scrape(server).select("request_prompt_tokens_bucket")
    assert {sample.labels["le"]: sample.value for sample in buckets} == {
        **dict.fromkeys(["1.0", "2.0", "5.0", "10.0", "20.0", "50.0", "100.0", "200.0"], 0),
        "500.0": 0,
        "+Inf": 1,
    }


def test_choices_count_as_requests_and_agree_with_the_usage(server):
    usage = server.complete(n=3).json["usage"]
    found = scrape(server)
    assert found("generation_tokens_total") == usage["completion_tokens"]
    assert found("inter_token_latency_seconds_count") == usage["completion_tokens"] - 3
    assert found("request_success_total") == found("time_to_first_token_seconds_count") == 3
    assert (found("request_params_n_count"), found("request_params_n_sum")) == (1, 3)


def test_failures_and_clients_that_leave_are_told_apart(server, eventually):
    server.say(Final(End.NOT_FINITE))
    server.complete().error(500)
    server.say("Hi")
    connection = server.send("POST", "/v1/completions", {"prompt": "Hi"})
    eventually(lambda: scrape(server)("generation_tokens_total") == 2)
    connection.close()
    eventually(lambda: scrape(server)("request_success_total", finished_reason="abort") == 1)
    assert scrape(server)("request_success_total", finished_reason="error") == 1


def test_responses_are_counted_by_status_and_no_label_has_a_clients_text(start_server):
    server = start_server(api_keys=["right"])
    key = {"Authorization": "Bearer right"}
    server.complete().error(401)
    server.request("POST", "/v1/completions/", {"prompt": "Hi", "stream": True}, key)
    for number in range(3):
        server.request("GET", f"/v1/models/secret{number}", None, key).error(404)
        server.request("PROPFIND", f"/secret{number}", None, key).error(404)
    server.request("GET", "/health")
    found = scrape(server)
    assert "secret" not in found.text
    assert {tuple(s.labels.values()): s.value for s in found.select("http_requests_total")} == {
        ("/v1/completions", "POST", "401"): 1,
        ("/v1/completions", "POST", "200"): 1,
        ("/v1/models/{name}", "GET", "404"): 3,
        ("none", "other", "404"): 3,
    }


def test_an_engines_connections_are_added_up_and_one_without_a_page_claims_no_load(server):
    server.fleet.rings = lambda: [[RingUse(1, 2, 3, 4, 5), RingUse(10, 20, 30, 40, 50)]]
    found = scrape(server)
    names = ["request_credits_in_use", "request_credits", "page_credits_in_use", "page_credits"]
    assert [found(f"ring_{name}") for name in (*names, "backlog")] == [11, 22, 33, 44, 55]
    assert found("num_requests_waiting") is found("kv_cache_usage_perc") is None


def test_requests_that_wait_for_credit_count_as_waiting(server):
    figures = {"running": 2, "waiting": 3, "total_blocks": 8, "free_blocks": 6, "preemptions": 9}
    status = Status(**dict.fromkeys(Status.__struct_fields__, 0) | figures)

    async def nodes():
        return [NodeFigures("scripted:1", True, status)]

    server.fleet.nodes, server.fleet.rings = nodes, lambda: [[RingUse(5, 5, 0, 0, backlog=4)]]
    found = scrape(server)
    assert (found("num_requests_running"), found("num_requests_waiting")) == (2, 7)
    assert (found("kv_cache_usage_perc"), found("num_preemptions_total")) == (0.25, 9)
    assert found("spec_decode_num_drafts_total") is None


def test_drafts_are_counted_under_vllms_names(server):
    status = Status(**dict.fromkeys(Status.__struct_fields__, 0))

    async def nodes():
        load = Load(drafts=3, draft_tokens=20, accepted_tokens=11)
        return [NodeFigures("scripted:1", True, status, load)]

    server.fleet.nodes = nodes
    found = scrape(server)
    names = "drafts", "draft_tokens", "accepted_tokens"
    assert [found(f"spec_decode_num_{name}_total") for name in names] == [3, 20, 11]


@pytest.mark.slow
def test_a_request_is_counted_and_the_totals_outlive_the_engine(tiny_model):
    def fetch(path, body=None):
        with urlopen(frontend.url + path, body, timeout=60) as response:
            return response.read()

    written, connected = ("fabric_bytes_total", "shm", "write"), ("fabric_connected", "shm")
    with Engine(tiny_model, "--threads", 1) as engine, Frontend(engine) as frontend:
        before = samples(fetch("/metrics"))
        fetch("/v1/completions", b'{"prompt": %r}' % ([7] * 1000))
        served = samples(fetch("/metrics"))
        engine.host.kill()
        wait_until(lambda: not samples(fetch("/metrics"))[connected], "the loss of the link")
        lost = samples(fetch("/metrics"))
    assert served[connected] == lost["fabric_connections_total", "shm"] == 1
    assert before[written] + 4 * 1000 <= served[written] <= lost[written]
