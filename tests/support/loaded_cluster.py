"""A cluster over etcd, on hosts in namespaces, with clients that never pause."""

import itertools
import threading
from collections import Counter
from contextlib import ExitStack, closing

from support.clusters import ENGINE_FLAGS, Asking, prompt_of
from support.etcd import Etcd
from support.namespaces import Network
from support.processes import PATIENCE, Engine, HasUrl, Pool, wait_until

PROMPTS = [prompt_of(size, seed) for seed, size in enumerate([5, 40, 70, 130, 33])]
REPLY = 200
CLIENTS = 4


class Load:
    """Each stream must end well, with the very tokens and logprobs of `right`."""

    def __init__(self, frontend, right):
        self._frontend, self._right = frontend, right
        self._turns = itertools.count()
        self._stop = threading.Event()
        self._faults = []
        self._begun = []  # for each good answer, its turn and the engine that began it
        self._clients = [threading.Thread(target=self._ask) for _ in range(CLIENTS)]

    def wait_until(self, condition, what):
        """Fails as soon as a request has."""
        result = wait_until(lambda: self._faults or condition(), what)
        assert not self._faults, self._faults
        return result

    def is_served_by(self, *engines):
        """Waits until each has answered a few requests that were sent after this call."""
        now = next(self._turns)

        def served():
            counts = Counter(engine for turn, engine in self._begun[:] if turn > now)
            return all(counts[engine.registered] >= CLIENTS for engine in engines)

        self.wait_until(served, f"answers from {[engine.registered for engine in engines]}")

    def _ask(self):
        try:
            while not self._stop.is_set():
                turn = next(self._turns)
                pick = turn % len(PROMPTS)
                with closing(Asking(self._frontend, PROMPTS[pick], REPLY)) as asking:
                    answer = asking.read()
                assert (answer.error, answer.finish_reason) == (None, "length"), answer.error
                assert answer.tokens == self._right[pick], "an answer has other tokens"
                self._begun.append((turn, answer.engine))
        except Exception as fault:
            self._faults.append(fault)

    def __enter__(self):
        for client in self._clients:
            client.start()
        return self

    def __exit__(self, failure, *_):
        self._stop.set()
        if not failure:
            for client in self._clients:
                client.join(2 * PATIENCE)
            assert not self._faults, self._faults


class LoadedCluster(ExitStack):
    """Hosts `store` for etcd, `front` for the frontend and the clients, and others on demand."""

    def __init__(self, model, right):
        super().__init__()
        self._model, self._right = model, right

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            self.network = self.enter_context(Network())
            self.store, self.front = self.network.add("store"), self.network.add("front")
            self.etcd = self.enter_context(Etcd(self.store))
            self.enter_context(self.front.as_client())
            self._running = self.enter_context(ExitStack())  # which outlast the load
            undo.pop_all()
        return self

    def engine(self, host=None, lease=2):
        """Like the next two, it does not wait for it."""
        host = host or self.network.add(f"gpu{len(self.network.hosts) - 1}")
        flags = ["--listen=0.0.0.0:5600", "--etcd=store", f"--etcd-lease={lease}"]
        engine = self._running.push(
            Engine(self._model, *ENGINE_FLAGS, *flags, launcher=host.launcher)
        )
        engine.machine, engine.registered = host, f"{host.address}:5600"
        return engine

    def pool(self):
        flags = ["--listen=0.0.0.0:5700", "--etcd=store", "--memory=16MiB"]
        self._running.push(Pool(*flags, launcher=self.front.launcher))
        return f"{self.front.address}:5700"

    def start_frontend(self, *flags):
        words = ["frontend", "--etcd=store", "--port=8000", "--routing=round-robin", *flags]
        self.frontend = self._running.push(HasUrl(*words, launcher=self.front.launcher))

    def start_load(self, *engines):
        """Returns once all of them serve it."""
        for process in (*engines, self.frontend):
            process.__enter__()
        self.callback(self._assert_no_traceback, *engines)
        self.load = self.enter_context(Load(self.frontend, self._right))
        self.load.is_served_by(*engines)

    def awaits_entries(self, *engines):
        def listed():
            return {key.rpartition("/")[2] for key in self.etcd.entries()}

        wanted = {engine.registered for engine in engines}
        self.load.wait_until(lambda: listed() == wanted, f"etcd to list {wanted}")

    def _assert_no_traceback(self, *engines):
        assert not [each for each in (self.frontend, *engines) if "Traceback" in each.output()]
