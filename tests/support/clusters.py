"""Real engines, pools and frontends as one cluster, and what its answers and metrics say."""

import http.client
import json
import random
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from urllib.parse import urlsplit
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from hostless.testbed.tiny_models import VOCAB_SIZE
from support.processes import PATIENCE, Engine, Frontend, Pool, wait_until

# A loaded machine must not turn a pull into a miss.
# The tests tell what was pulled by the tokens that were computed, which drafts would add to.
ENGINE_FLAGS = ["--threads", 1, "--max-num-seqs", 8, "--pull-timeout", 60, "--speculate", "off"]
ENGINE_FLAGS += ["--kv-cache-tokens", 65536, "--served-model-name", "tiny"]


class Cluster(ExitStack):
    """Leaving it kills all that it started."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def engines(self, *flags_of_each, model=None):
        """Starts them side by side. Each argument is a role, or a list of flags."""
        lists = [["--role", each] if isinstance(each, str) else each for each in flags_of_each]
        started = [self.push(Engine(model or self.model, *ENGINE_FLAGS, *each)) for each in lists]
        return [engine.__enter__() for engine in started]

    def pool(self, *flags):
        return self.enter_context(Pool("--memory", "64MiB", *flags))

    def frontend(self, engines, *flags, pools=(), connected=True):
        """With `connected`, it waits until every node can pull from those that it should."""
        words = ["--pool", _joined(pools)] if pools else []
        frontend = self.enter_context(Frontend(_joined(engines), *words, *flags))
        if connected and len(engines) + len(pools) > 1:
            await_connections(frontend, engines, pools)
        return frontend


def _joined(nodes):
    return ",".join(getattr(node, "address", node) for node in nodes)


def kill(node):
    """SIGKILL, to it and so to its children."""
    node.process.kill()
    node.finish()


class Figures:
    """One scrape. `figures["kv_pulls_total", node]`, or without a node for one with no label."""

    def __init__(self, frontend):
        with urlopen(f"{frontend.url}/metrics", timeout=PATIENCE) as page:
            families = text_string_to_metric_families(page.read().decode())
        self._values = {
            (sample.name.removeprefix("hostless:"), *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    def __getitem__(self, key):
        """None for a figure that is absent, as those of a node that is down are."""
        name, *nodes = (key,) if isinstance(key, str) else key
        return self._values.get((name, *(getattr(node, "address", node) for node in nodes)))

    def work(self, engine):
        """The tokens that it has computed and the blocks that it has pulled."""
        return self["node_computed_tokens_total", engine], self["kv_pulled_blocks_total", engine]

    def work_since(self, before, engine):
        (computed, pulled), (computed_before, pulled_before) = (
            self.work(engine),
            before.work(engine),
        )
        return computed - computed_before, pulled - pulled_before


def await_figures(frontend, condition, what):
    return wait_until(lambda: condition(now := Figures(frontend)) and now, what)


def await_connections(frontend, engines, pools=()):
    wanted = {engine: len(engines) - 1 + len(pools) for engine in engines}
    wanted |= {pool: len(engines) for pool in pools}

    def connected(now):
        return all(
            now["node_up", node] and (now["kv_sources", node] or 0) >= count
            for node, count in wanted.items()
        )

    await_figures(frontend, connected, "the nodes to connect to each other")


def await_all_free(frontend, engines):
    def free(now):
        return all(
            now["kv_reserved_blocks", engine] == 0
            and now["node_free_blocks", engine] == now["node_total_blocks", engine]
            for engine in engines
        )

    await_figures(frontend, free, "all blocks to be free")


def prompt_of(tokens, seed):
    """Prompts of different seeds share no block."""
    return random.Random(seed).choices(range(8, VOCAB_SIZE), k=tokens)


@dataclass
class Answer:
    """A streamed completion at temperature 1, as far as it has been read."""

    status: int = 0
    engine: str | None = None
    tokens: list = field(default_factory=list)  # each with its logprob and its alternatives
    finish_reason: str | None = None
    error: str | None = None
    cached_tokens: int | None = None


class Asking:
    """Sends the request at once. Leaving it disconnects."""

    def __init__(self, frontend, prompt, max_tokens=8, **fields):
        body = {"prompt": prompt, "max_tokens": max_tokens, "temperature": 1, "seed": 7}
        body |= {"logprobs": 2, "ignore_eos": True, "stream": True}
        body |= {"stream_options": {"include_usage": True}, **fields}
        self._connection = http.client.HTTPConnection(
            urlsplit(frontend.url).netloc, timeout=PATIENCE
        )
        self._connection.request("POST", "/v1/completions", json.dumps(body))
        self._response = None
        self.answer = Answer()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._connection.close()

    def read(self, tokens=float("inf")):
        """Until the answer has that many tokens, or to its end."""
        answer = self.answer
        if self._response is None:
            self._response = self._connection.getresponse()
            answer.status = self._response.status
            answer.engine = self._response.headers["x-hostless-engine"]
            if answer.status != 200:
                answer.error = json.load(self._response)["error"]["message"]
        while len(answer.tokens) < tokens and (line := self._response.readline()):
            if line.startswith(b"data: {"):
                self._take(json.loads(line[6:]))
        return answer

    def _take(self, event):
        answer = self.answer
        if "error" in event:
            answer.error = event["error"]["message"]
        elif event["usage"]:
            answer.cached_tokens = event["usage"]["prompt_tokens_details"]["cached_tokens"]
        for choice in event.get("choices", []):
            answer.finish_reason = choice["finish_reason"]
            if scores := choice["logprobs"]:
                columns = (scores[name] for name in ("tokens", "token_logprobs", "top_logprobs"))
                answer.tokens += zip(*columns, strict=True)


def ask(frontend, prompt, max_tokens=8, **fields):
    """A whole answer, which must be a good one."""
    with closing(Asking(frontend, prompt, max_tokens, **fields)) as asking:
        answer = asking.read()
    assert (answer.error, answer.finish_reason) == (None, "length")
    assert len(answer.tokens) == max_tokens
    return answer
