"""A real request through an engine, over its fabric, and one through each frontend."""

import asyncio
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ...errors import HostlessError
from ...frontends.fleet.limits import context_tokens
from ...kvfabric.block_names import BlockNames
from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ...nic.fabric_options import FabricOptions
from ...nic.link import EngineLink
from ...ringbuf.records import End, Final, Request, Sampling, Token
from .flags import etcd_location, fabric_options
from .frontend_probe import probe_frontend
from .messages import Duty, Probe, Probed
from .registered import unregistered

CONNECT_SECONDS = 30.0
REPLY_SECONDS = 120.0
MOST_AT_ONCE = 16
TOKENS = 4  # and as many in the prompt: less than a block, so no cache keeps any


def probe(request: Probe, duties: Sequence[Duty], key: ClusterKey) -> Iterator[Probed]:
    frontends = {duty.name: duty for duty in duties if duty.kind == "frontend"}
    options = next(map(fabric_options, frontends.values()), FabricOptions())

    async def through_all(engines: Sequence[str]) -> list[Probed]:
        return await asyncio.gather(*(_probe_engine(each, key, options) for each in engines))

    def if_registered(nodes: Sequence[Probed]) -> list[Probed]:
        fit, etcd = [node.target for node in nodes if not node.error], etcd_location(duties)
        faults = asyncio.run(unregistered(fit, etcd, key)) if fit and etcd else {}
        return [replace(node, error=node.error or faults.get(node.target)) for node in nodes]

    for start in range(0, len(request.engines), MOST_AT_ONCE):
        engines = request.engines[start : start + MOST_AT_ONCE]
        yield from if_registered(asyncio.run(through_all(engines)))
    yield from if_registered([Probed(pool) for pool in request.pools])
    for name in request.frontends:
        if duty := frontends.get(name):
            yield probe_frontend(duty, request.models)
        else:
            yield Probed(name, "It is no frontend of this machine.")


async def _probe_engine(engine: str, key: ClusterKey, options: FabricOptions) -> Probed:
    link = EngineLink(Address.parse(engine), key, BlockNames, REPLY_SECONDS, options)
    try:
        await _open(link)
        began = time.monotonic()
        tokens = await _generate(link)
        seconds = time.monotonic() - began
        fabric, info = ", ".join(link.usage()), link.engine
        return Probed(engine, None, info.model_name, fabric, tokens, seconds, info.fingerprint)
    except HostlessError as error:
        return Probed(engine, str(error))
    finally:
        await link.close()


async def _open(link: EngineLink) -> None:
    try:
        await asyncio.wait_for(link.open(None), CONNECT_SECONDS)
    except TimeoutError:
        raise HostlessError(
            f"It has not answered in {CONNECT_SECONDS:g} s; check its machine's `address`, and "
            "that no firewall is in the way."
        ) from None


async def _generate(link: EngineLink) -> int:
    limits = link.engine.limits
    count = max(1, min(TOKENS, context_tokens(limits) // 2))
    prompt = [token % limits.vocab_size for token in range(1, count + 1)]
    reply = _Reply()
    sampling = Sampling(seed=0, temperature=0.0)
    link.submit(Request(prompt=prompt, max_tokens=count, sampling=sampling), reply)
    done, _ = await asyncio.wait([reply.final], timeout=REPLY_SECONDS)
    if not done:
        raise HostlessError(f"A request has not ended in {REPLY_SECONDS:g} s; see its log.")
    final = reply.final.result()
    if final.reason is not End.LENGTH or reply.tokens != count:
        cause = final.detail.rstrip(".") or final.reason.name.lower()
        raise HostlessError(f"A request failed after {reply.tokens} tokens ({cause}); see its log.")
    return reply.tokens


class _Reply:
    def __init__(self) -> None:
        self.tokens = 0
        self.final: asyncio.Future[Final] = asyncio.Future()

    def on_token(self, token: Token) -> None:
        self.tokens += 1

    def on_final(self, final: Final) -> None:
        self.final.set_result(final)
