"""An OpenAI-compatible server that says what a test tells it to, for testing clients."""

import asyncio
import json
import threading
from contextlib import contextmanager

from aiohttp import web


class ScriptedServer:
    """A real server on loopback. A test replaces `answer` or another handler."""

    def __init__(self):
        self.requests = []
        self.answer = self.complete

    async def list_models(self, request):
        return web.json_response({"data": [{"id": "first"}, {"id": "second"}]})

    async def show_metrics(self, request):
        raise web.HTTPNotFound

    async def complete(self, request):
        body = await request.json()
        chat = "messages" in body
        prompt = body["messages"][0]["content"] if chat else body["prompt"]
        usage = {"prompt_tokens": len(prompt.split()), "completion_tokens": body["max_tokens"]}
        choice = {"delta": {"content": "é"}} if chat else {"text": "é"}
        chunks = [{"choices": [choice]}] * body["max_tokens"]
        chunks += [{"choices": [{"finish_reason": "length"}]}, {"choices": [], "usage": usage}]
        return await self.send(request, *chunks, b"data: [DONE]\n\n")

    @staticmethod
    async def send(request, *pieces):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for piece in pieces:
            is_raw = isinstance(piece, bytes)
            await response.write(piece if is_raw else f"data: {json.dumps(piece)}\n\n".encode())
        return response

    def script(self, *pieces):
        self.answer = lambda request: self.send(request, *pieces)

    async def start(self):
        async def models(request):
            return await self.list_models(request)

        async def completions(request):
            self.requests.append((request.path, request.headers, await request.json()))
            return await self.answer(request)

        async def metrics(request):
            return await self.show_metrics(request)

        app = web.Application()
        app.router.add_get("/v1/models", models)
        app.router.add_get("/metrics", metrics)
        app.router.add_post("/v1/completions", completions)
        app.router.add_post("/v1/chat/completions", completions)
        runner = web.AppRunner(app, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        return runner


@contextmanager
def scripted_server():
    scripted = ScriptedServer()
    loop = asyncio.new_event_loop()
    runner = loop.run_until_complete(scripted.start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield scripted
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()
