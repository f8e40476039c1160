"""A server process that streams one word, and keeps a journal of the prompts that it gets."""

import argparse
import asyncio
import json
import os

from aiohttp import web

FAULTS = ["cached", "short", "wrong-word", "stream-ends", "slow", "small-context"]

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
parser.add_argument("--journal")
parser.add_argument("--fault", choices=FAULTS)
parser.add_argument("-fa")
args = parser.parse_args()
first_tokens = set()
health_statuses = iter([503])


async def health(request):
    return web.Response(status=next(health_statuses, 200))


async def models(request):
    return web.json_response({"data": [{"id": "words"}]})


async def complete(request):
    body = await request.json()
    prompt, count = body["prompt"], body["max_tokens"]
    with open(args.journal, "a") as journal:
        print(json.dumps({"pid": os.getpid(), "prompt": prompt}), file=journal)
    if args.fault == "small-context" and len(prompt) > 1024:
        return web.json_response({"error": "too long"}, status=400)
    await asyncio.sleep(0.3 if args.fault == "slow" else 0)
    cached = prompt[0] in first_tokens or args.fault == "cached"
    first_tokens.add(prompt[0])
    usage = {
        "prompt_tokens": len(prompt),
        "completion_tokens": count - (args.fault == "short"),
        "prompt_tokens_details": {"cached_tokens": int(cached)},
    }
    (token,) = body["logit_bias"]
    chunk = {"choices": [{"text": "?" if args.fault == "wrong-word" else f" word{token}"}]}
    response = web.StreamResponse()
    await response.prepare(request)
    for sent in range(min(count, 8) if args.fault == "stream-ends" else count):
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        if sent == 0 and count > 1:
            await asyncio.sleep(0.05)  # a reply that comes in one read has no decode rate
        await asyncio.sleep(0.002 if count > 1000 else 0)
    await response.write(f"data: {json.dumps({'usage': usage})}\n\ndata: [DONE]\n\n".encode())
    return response


app = web.Application()
app.router.add_get("/health", health)
app.router.add_get("/v1/models", models)
app.router.add_post("/v1/completions", complete)
web.run_app(app, host="127.0.0.1", port=args.port, handler_cancellation=True)
