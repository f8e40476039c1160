"""An engine in one guest and a frontend in the other."""

import json
import signal
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from support.clients import health
from support.links import KEY
from support.processes import HOSTLESS, wait_until

PATIENCE = 300
# Bit-identical logits need one instruction set, and an emulated CPU has another than the machine's.
ENVIRONMENT = KEY.environment() | {"HOSTLESS_CPU_KERNELS": "portable"}
ENGINE_FLAGS = ["--served-model-name", "tiny", "--max-num-seqs", "4", "--threads", "1"]
# Minutes of work for a guest, in a pool that it can pin in a second or two.
ENDLESS = 20_000
ENGINE_FLAGS += ["--device", "cpu", "--kv-cache-tokens", str(ENDLESS + 100)]


class Deployment:
    traffic_class = 106

    def __init__(self, pair, model, processes, flags=ENGINE_FLAGS, environment=ENVIRONMENT):
        """`processes` is an ExitStack, which kills them."""
        self.pair, self.url, self.environment = pair, pair.url, environment
        self._flags = [*map(str, flags), "--rdma-traffic-class", str(self.traffic_class)]
        self.address = f"{pair.engine.address}:5600"
        self.peer_address = f"{pair.frontend.address}:5600"
        self._model, self._processes = model, processes
        self._status_file = pair.shared / "status.json"
        self.start_frontend()  # first, since peers may start in any order
        self.start_engine()
        observer = [sys.executable, "-P", Path(__file__).with_name("status_observer.py")]
        tests = {"PYTHONPATH": str(Path(__file__).parents[1])}
        self._spawn(pair.engine, [*observer, self.address, pair.shared], tests)

    def engine_command(self, address):
        return [*HOSTLESS, "engine", self._model, "--listen", address, *self._flags]

    def start_engine(self):
        self.engine = self._spawn(self.pair.engine, self.engine_command(self.address))

    @contextmanager
    def decode_engine(self):
        """At `peer_address`, beside the frontend."""
        command = self.engine_command(self.peer_address)
        command += ["--role", "decode", "--pull-timeout", str(PATIENCE)]
        with self.pair.frontend.spawn(command, env=self.environment) as peer:
            try:
                yield peer
            finally:
                print(peer.stderr)  # pytest shows it if the test failed

    def start_frontend(self):
        listen = ["--host", self.pair.listen.host, "--port", str(self.pair.listen.port)]
        command = [*HOSTLESS, "frontend", "--engine", self.address, "--device-timeout", "120"]
        self.frontend = self._spawn(self.pair.frontend, [*command, *listen])

    def await_service(self):
        """On verbs: as a link comes up, tcp may work a moment sooner."""
        self.engine.wait_for("Engine ready", PATIENCE)
        self.frontend.wait_for("Serving at", PATIENCE)
        wait_until(lambda: health(self) == 200 and self.on_verbs(), "service on verbs", PATIENCE)

    def on_verbs(self):
        with urllib.request.urlopen(f"{self.url}/metrics", timeout=PATIENCE) as page:
            return b'hostless:fabric_connected{fabric="verbs"} 1.0' in page.read()

    def await_status(self, condition):
        """Waits for a status page that is read after this call and meets the condition."""

        def matches():
            with suppress(FileNotFoundError):
                status = json.loads(self._status_file.read_text())
                return condition(status) and status

        for _ in range(2):  # the first may have been read already
            self._status_file.unlink(missing_ok=True)
            status = wait_until(matches, "the status page", PATIENCE)
        return status

    def order(self, *words):
        """Has the observer call that method of its `Orders`."""
        draft, answer = self.pair.shared / "order.draft", self.pair.shared / "answer.json"
        answer.unlink(missing_ok=True)
        draft.write_text(json.dumps(words))
        draft.rename(draft.with_suffix(".json"))
        wait_until(answer.exists, words[0], PATIENCE)
        outcome = json.loads(answer.read_text())
        assert outcome == "done", outcome

    def assert_pulls_by_verbs(self, peer, prompts, new_tokens):
        """With the engine's host stopped, it is the peer's source and then pulls from the peer."""
        peer.wait_for("Engine ready", PATIENCE)
        self.order("meet", self.peer_address)
        for process, source in ((peer, self.address), (self.engine, self.peer_address)):
            process.wait_for(f"Can pull KV blocks from {source} by verbs", PATIENCE)
        scenarios = ("pull_from_a_peer", "follow_a_prefill", "recompute")
        with self.frozen_host():
            for scenario, prompt in zip(scenarios, prompts, strict=True):
                self.order(scenario, prompt, new_tokens)
        self.order("await_free_blocks")
        self.order("part")

    @contextmanager
    def frozen_host(self):
        status = f"/proc/{self.engine.pid}/status"
        self.engine.signal(signal.SIGSTOP)
        try:
            wait_until(lambda: "T (stopped)" in self.engine.node.call("read", status))
            yield
        finally:
            self.engine.signal(signal.SIGCONT)

    def _spawn(self, node, command, variables=None):
        environment = self.environment | (variables or {})
        return self._processes.enter_context(node.spawn(command, env=environment))
