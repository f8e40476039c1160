from urllib.request import urlopen

import pytest
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from hostless.nic.usage import Usage
from support.processes import Engine, Frontend, wait_until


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
    assert b"hostless:fabric_connected" in answer.raw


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
