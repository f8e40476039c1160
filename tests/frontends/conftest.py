"""Small tokenizers, and the real HTTP server on a fleet whose engine follows a script."""

import asyncio
import contextlib
import http.client
import json
import socket
import threading
import time
from concurrent.futures import Future
from types import SimpleNamespace

import msgspec
import pytest
import uvloop
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from hostless.frontends.fleet.ways import Tally
from hostless.frontends.models.catalog import Catalog
from hostless.frontends.server import bind, serve
from hostless.frontends.settings import ServerSettings
from hostless.nic.engine_info import EngineInfo, Limits, TextAssets
from hostless.nic.fingerprint import IDENTITY_FIELDS, Fingerprint
from hostless.ringbuf.records import End, Final, Token

SPECIAL = ["<s>", "</s>", "<|end|>"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}"
    "{% if 'tool_calls' in m %}{{ m.tool_calls | tojson }}{% endif %}"
    "{{ m.tool_call_id }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def finish_tokenizer(tokenizer):
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(["<think>", "日本 é"])
    bos = ("<s>", tokenizer.token_to_id("<s>"))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[bos])
    return tokenizer


def make_byte_level():
    """Its merged tokens start and end inside characters."""
    merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("Ġ", "ð"), ("Ģ", "a"), ("Ċ", "Ċ")]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return finish_tokenizer(tokenizer)


def make_sentencepiece():
    """Laid out as Llama 2's and Mistral's are."""
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("▁", "▁"), ("▁", "a")]
    tokens = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁theaé", *map("".join, merges)]
    vocab = {token: id for id, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocab, merges, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return finish_tokenizer(tokenizer)


@pytest.fixture(scope="session")
def byte_level():
    return make_byte_level()


@pytest.fixture(scope="session")
def sentencepiece():
    return make_sentencepiece()


@pytest.fixture(scope="session")
def describe_engine(byte_level):
    def describe(tokenizer=byte_level, max_model_len=512, kv_cache_tokens=4096, **text_changes):
        text = TextAssets(
            tokenizer_json=tokenizer.to_str().encode(),
            chat_template=TEMPLATE,
            special_tokens={"bos_token": "<s>", "eos_token": "</s>"},
            end_ids=(tokenizer.token_to_id("</s>"), tokenizer.token_to_id("<|end|>")),
            sampling_defaults={},
        )
        return EngineInfo(
            model_name="org/scripted",
            fingerprint=Fingerprint(**dict.fromkeys(IDENTITY_FIELDS, "")),
            limits=Limits(
                vocab_size=tokenizer.get_vocab_size(),
                max_model_len=max_model_len,
                kv_cache_tokens=kv_cache_tokens,
            ),
            text=msgspec.structs.replace(text, **text_changes),
        )

    return describe


class ScriptedFleet:
    """Answers each request with the steps of `script`, within its stop ids and `max_tokens`.

    A step is a token id, a Token, a Final, or a threading.Event to wait for. When the script runs
    out, the request stays open until it is cancelled. It may be a function of the request.
    """

    def __init__(self, engine):
        self.model = engine
        self.tally = Tally()
        self.script = []
        self.requests = []
        self.open = set()
        self.refusal = None
        self.trouble = None
        self.totals = {}
        self.engines = ["scripted:1"]
        self.takes_priorities = True

    def limits(self):
        return self.model.limits

    async def nodes(self):
        return []

    def rings(self):
        return [[]]

    def usage(self):
        return self.totals

    def problem(self):
        return self.trouble

    def submit(self, request, listener, beside=None):
        if self.refusal:
            raise self.refusal
        self.requests.append(request)
        script = self.script(request) if callable(self.script) else self.script
        task = asyncio.create_task(self._play(request, listener, list(script)))
        self.open.add(task)
        task.add_done_callback(self.open.discard)
        return SimpleNamespace(cancel=task.cancel, engine="scripted:1", write_mask=lambda *_: None)

    async def _play(self, request, listener, script):
        for event in self._events(request, script):
            await asyncio.sleep(0)
            if isinstance(event, threading.Event):
                while not event.is_set():
                    await asyncio.sleep(0.002)
            elif isinstance(event, Token):
                listener.on_token(event)
            else:
                listener.on_final(event)
                return
        await asyncio.Future()

    def _events(self, request, script):
        def token(position, id):
            others = range(request.sampling.logprobs or 0)
            return Token(position, id, -0.5, tuple((n, -1.0 - n) for n in others), 0)

        if request.score_prompt:
            yield from (token(n, id) for n, id in enumerate(request.prompt) if n)
        position, end = len(request.prompt), len(request.prompt) + request.max_tokens
        for step in script:
            if position == end:
                break
            event = token(position, step) if isinstance(step, int) else step
            yield event
            if isinstance(event, Token):
                position += 1
                if event.id in request.stop_ids:
                    yield Final(End.STOP)
        if position == end:
            yield Final(End.LENGTH)


class Answer:
    def __init__(self, response):
        self.status, self.headers, self.raw = response.status, response.headers, response.read()

    @property
    def json(self):
        return json.loads(self.raw, parse_constant=pytest.fail)

    @property
    def choice(self):
        assert self.status == 200, self.raw
        (choice,) = self.json["choices"]
        return choice

    @property
    def events(self):
        assert self.headers["Content-Type"].startswith("text/event-stream"), self.raw
        *lines, done = filter(None, self.raw.decode().splitlines())
        assert done == "data: [DONE]"
        assert all(line.startswith("data: ") for line in lines)
        return [json.loads(line[6:], parse_constant=pytest.fail) for line in lines]

    @property
    def choices(self):
        return [choice for event in self.events for choice in event.get("choices", [])]

    @property
    def texts(self):
        pieces = [c["delta"]["content"] if "delta" in c else c["text"] for c in self.choices]
        return [piece for piece in pieces if piece]

    def error(self, status):
        assert self.status == status, self.raw
        assert self.headers["Content-Type"] == "application/json"
        error = self.json["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error


class Server:
    """`serve` on a thread of its own."""

    def __init__(self, engine, shutdown_timeout=0, tls=None, **settings):
        self.fleet = ScriptedFleet(engine)
        self.tokenizer = Tokenizer.from_buffer(engine.text.tokenizer_json)
        self._sockets = bind("127.0.0.1", 0)
        self.port = self._sockets[0].getsockname()[1]
        self._ready = Future()
        self._settings = ServerSettings(shutdown_timeout=shutdown_timeout, **settings)
        self._tls = tls
        self.thread = threading.Thread(target=lambda: uvloop.run(self._run()))
        self.thread.start()
        self.announced = self._ready.result(10)

    async def _run(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        self._task = asyncio.current_task()
        with contextlib.suppress(asyncio.CancelledError):
            options = {"stop": self._stop, "on_ready": self._ready.set_result, "tls": self._tls}
            catalog = Catalog(self._settings, engines=self.fleet.engines)
            catalog.add(self.fleet, await catalog.load(self.fleet))
            await serve(catalog, self._sockets, **options)

    def stop(self):
        self._loop.call_soon_threadsafe(self._stop.set)

    def cancel(self):
        with contextlib.suppress(RuntimeError):  # it has returned already
            self._loop.call_soon_threadsafe(self._task.cancel)

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def say(self, *steps):
        """Scripts the replies. Text stands for its tokens."""
        self.fleet.script = self._script(steps)

    def say_in_turn(self, *choices):
        """Each is a tuple of steps, for the choice of that number."""
        self.fleet.script = lambda request: self._script(choices[request.sampling.choice])

    def _script(self, steps):
        return [
            item for step in steps for item in (self.ids(step) if isinstance(step, str) else [step])
        ]

    @property
    def last_prompt(self):
        return self.tokenizer.decode(self.fleet.requests[-1].prompt, skip_special_tokens=False)

    def send(self, method, path, body=None, headers=None):
        """Returns the connection, with the answer unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, data, headers or {})
        return connection

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=20)

    def answer(self, connection):
        with contextlib.closing(connection):
            return Answer(connection.getresponse())

    def request(self, *arguments):
        return self.answer(self.send(*arguments))

    def chat(self, **fields):
        body = {"messages": [{"role": "user", "content": "Hi"}], **fields}
        return self.request("POST", "/v1/chat/completions", body)

    def complete(self, **fields):
        return self.request("POST", "/v1/completions", {"prompt": "Hi", **fields})


@pytest.fixture
def start_server(describe_engine):
    servers = []

    def start(engine=None, **options):
        servers.append(Server(engine or describe_engine(), **options))
        servers[-1].say("Hello</s>")
        return servers[-1]

    yield start
    for server in servers:
        server.cancel()
        server.thread.join()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture(scope="session")
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.005)

    return wait
