"""Plain HTTP requests to a running server, and a model on which they take a while."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

from hostless.testbed.tiny_models import write_tiny_model
from support.processes import PATIENCE

ENDLESS = 200_000  # tokens: minutes of work, even for a tiny model


def write_long_model(folder):
    return write_tiny_model(folder, max_position_embeddings=2**18)


def _send(server, path, body=None, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=PATIENCE)
    try:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    except OSError:
        connection.close()
        raise
    return connection


def _completion(max_tokens, prompt="Hello", **fields):
    return {
        "prompt": prompt,
        "max_tokens": max_tokens,
        "temperature": 0,
        "ignore_eos": True,
    } | fields


def fetch(server, path, body=None, key=None):
    """The status and the parsed body."""
    with closing(_send(server, path, body, key)) as connection:
        response = connection.getresponse()
        return response.status, json.load(response)


def health(server):
    return fetch(server, "/health")[0]


def complete(server, max_tokens=8, key=None, **fields):
    return fetch(server, "/v1/completions", _completion(max_tokens, **fields), key)


def text_of(server, max_tokens=8, **fields):
    status, reply = complete(server, max_tokens, **fields)
    assert status == 200, reply
    assert reply["usage"]["completion_tokens"] == max_tokens
    return reply["choices"][0]["text"]


class Stream:
    """A streamed completion. Entering it waits for its first token; leaving it disconnects."""

    def __init__(self, server, max_tokens=ENDLESS, key=None, **fields):
        body = _completion(max_tokens, stream=True, **fields)
        self._connection = _send(server, "/v1/completions", body, key)
        self.port = self._connection.sock.getsockname()[1]

    def __enter__(self):
        self._response = self._connection.getresponse()
        assert self._response.status == 200, self._response.read()
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._connection.close()

    def ending(self):
        """Reads to the end. Returns the one finish reason, or else the error's message."""
        lines = self._response.read().splitlines()
        *events, done = [line.removeprefix(b"data: ") for line in lines if line]
        assert done == b"[DONE]"
        (ending,) = filter(None, map(_ending_of, map(json.loads, events)))
        return ending


def _ending_of(event):
    return event["error"]["message"] if "error" in event else event["choices"][0]["finish_reason"]
