"""POST /v1/responses."""

import time

from aiohttp import web
from msgspec.structs import replace

from ..api_error import ApiError
from ..http_replies import send_stream, send_whole
from ..service import Derived, Service
from .reply import ResponseReply
from .translation import in_own_terms, translate


async def respond(
    request: web.Request, service: Service, body: bytes | Derived
) -> web.StreamResponse:
    arrived = time.monotonic()
    translation = await service.read(body, translate)
    chat = Derived(translation.chat, body if isinstance(body, bytes) else body.raw)
    try:
        job = await service.chat(chat, request.get("tenant", ""))
        # A client that leaves cancels this task, and so its run.
        with service.start(replace(job, arrived=arrived)) as run:
            request["run"] = run
            reply = ResponseReply(run, service.vocabulary, translation.settings)
            # No header goes out before the engine has spoken, so a refusal keeps its status.
            await run.begun()
            if job.stream:
                return await send_stream(request, reply)
            return await send_whole(request, reply, service.workers)
    except ApiError as error:
        raise in_own_terms(error) from None
