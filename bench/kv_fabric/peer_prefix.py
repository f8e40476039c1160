"""Time to first token for a prefix that a peer holds, against the same prefix cached locally."""

import asyncio

import msgspec

from ...ringbuf.records import BLOCK_TOKENS
from ..command import invalid
from ..figure import Figure
from ..reply import Reply
from .deployment import Deployment, EnginePlan, deployed

TARGET_MORE_MS = 60
QUESTION_TOKENS = 8
REST_S = 0.3  # so that each request finds the engines idle


class PeerPrefix(msgspec.Struct):
    """Times to first token in milliseconds, one for each fresh prefix."""

    prefix_tokens: int
    computed: list[float] = []
    pulled: list[float] = []
    local: list[float] = []


async def measure(model: str, prefix_tokens: int, rounds: int, seed: int) -> PeerPrefix:
    """Two engines take turns, so a prefix's second request goes to the one that lacks it, its
    third to the one that computed it, and the next prefix starts on the other.
    """
    blocks = prefix_tokens // BLOCK_TOKENS
    found = PeerPrefix(blocks * BLOCK_TOKENS)
    async with deployed(model, [EnginePlan("both")] * 2, "round-robin", seed) as deployment:
        for _ in range(rounds):
            prefix = deployment.prompts.make(found.prefix_tokens)
            found.computed.append(await _first_token(deployment, prefix, len(prefix), 0))
            found.pulled.append(await _first_token(deployment, prefix, 0, blocks))
            found.local.append(await _first_token(deployment, prefix, 0, 0))
    return found


def figures(found: PeerPrefix) -> list[Figure]:
    more = [pulled - local for pulled, local in zip(found.pulled, found.local, strict=True)]
    return [
        Figure(
            name=f"First token after a {found.prefix_tokens:,}-token prefix, {case}",
            unit="ms",
            ours=times,
            lower_is_better=True,
            target=target,
            ran_on="real hardware",
        )
        for case, times, target in (
            ("computed", found.computed, None),
            ("cached locally", found.local, None),
            ("pulled over shm", found.pulled, None),
            ("pulled less local", more, TARGET_MORE_MS),
        )
    ]


async def _first_token(
    deployment: Deployment, prefix: list[int], computed_tokens: int, pulled_blocks: int
) -> float:
    """The counters must show that this much of the prefix was computed, and this much pulled."""
    prompt = prefix + deployment.prompts.make(QUESTION_TOKENS)
    before = await deployment.work()
    await asyncio.sleep(REST_S)
    reply = await deployment.stream(prompt, 1, Reply())
    after = await deployment.work()
    counted = after[0] - before[0], after[1] - before[1]
    if counted != (expected := (computed_tokens + QUESTION_TOKENS, pulled_blocks)):
        raise invalid(f"the tokens computed and blocks pulled were {counted}, not {expected}")
    return 1000 * reply.time_to_first_token
