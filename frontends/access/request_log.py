"""One line for each request, when it has ended. What a client chose is quoted, in ASCII."""

import json
import logging
import time

from aiohttp import web

log = logging.getLogger(__name__)

LONGEST_PATH = 200
_MOST_BYTES_IN_A_CHARACTER = 4


def log_request(request: web.Request, status: int, arrived: float, max_log_len: int) -> None:
    """The query is left out, as some clients put their key there."""
    words = [
        f"id={request['id']} client={request.remote} method={json.dumps(request.method[:20])}",
        f"path={json.dumps(request.path[:LONGEST_PATH])} status={status}",
    ]
    if number := request.get("key_number"):
        words.append(f"key={number}")
    if model := request.get("model"):
        words.append(f"model={json.dumps(model)}")
    run = request.get("run")
    if error := request.get("error") or (run and run.error):
        words.append(f"error={error.code or error.status}")
    if run is not None:
        words.append(f"prompt_tokens={run.prompt_tokens} completion_tokens={run.completion_tokens}")
        if run.first_token_at is not None:
            words.append(f"first_token_ms={1000 * (run.first_token_at - arrived):.1f}")
    words.append(f"total_ms={1000 * (time.monotonic() - arrived):.1f}")
    if max_log_len and (body := request.get("body")):
        text = body[: _MOST_BYTES_IN_A_CHARACTER * max_log_len].decode(errors="replace")
        words.append(f"body={json.dumps(text[:max_log_len])}")
    log.info("request %s", " ".join(words))
