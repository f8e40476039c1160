"""The soak's clients: many streams at once, and a crowd of which a third leaves early."""

import asyncio
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from ..command import invalid
from .connection import REPLY_TIMEOUT_S, Connection
from .rig import Rig, check_whole

CLIENTS = 128
OPEN_STREAM_TOKENS = 128
ENDLESS_TOKENS = 768  # more than comes before its client leaves
SHORT_WORDS, LONG_WORDS = (4, 120), (1000, 1200)  # a long prompt takes several steps
REPLY_TOKENS = (1, 16)
LONGEST_STAY_S = 0.05
PLANS = ("queued", "prefill", "stream", *["whole"] * 6)


async def open_streams(rig: Rig, count: int) -> int:
    """Returns how many had their first token before any had its last."""
    connections = [await Connection.to(rig.frontend) for _ in range(count)]
    for connection in connections:
        connection.send(rig.chat(SHORT_WORDS[0], OPEN_STREAM_TOKENS))
    await asyncio.wait([connection.ended for connection in connections], timeout=REPLY_TIMEOUT_S)
    replies = [connection.recording().reply for connection in connections]
    for connection in connections:
        connection.close()
    for reply in replies:
        check_whole(reply, OPEN_STREAM_TOKENS)
    first_end = min(reply.ended_at for reply in replies)
    return sum(reply.sent_at + reply.time_to_first_token <= first_end for reply in replies)


class Crowd:
    """There are more clients than a step has room for, so prompts queue in the engine."""

    def __init__(self, rig: Rig) -> None:
        self.whole = 0
        self.left_mid_stream = 0
        self.left_before_a_token = Counter[str]()  # by plan
        self._rig = rig
        self._random = random.Random(0)
        self._plans = self._shuffled_plans()
        self._ahead: asyncio.Future[None] | None = None  # the first token of the last to stay

    async def send(self, requests: int) -> None:
        plans = iter([next(self._plans) for _ in range(requests)])
        await asyncio.gather(*(self._client(plans) for _ in range(CLIENTS)))

    def _chat(self, words: int, tokens: int) -> dict[str, object]:
        """It repeats one word, or the frontend's bounded cache of spellings would go on filling."""
        return self._rig.chat(words, tokens) | {"logit_bias": {str(self._rig.word_id): 100}}

    def _shuffled_plans(self) -> Iterator[str]:
        while True:
            yield from self._random.sample(PLANS, len(PLANS))

    async def _client(self, plans: Iterator[str]) -> None:
        """It keeps its connection until it leaves a request."""
        while True:
            with closing(await Connection.to(self._rig.frontend)) as connection:
                while (plan := next(plans, None)) == "whole":
                    await self._stay(connection)
                if plan is None:
                    return
                await self._leave(connection, plan)

    async def _stay(self, connection: Connection) -> None:
        tokens = self._random.randint(*REPLY_TOKENS)
        connection.send(self._chat(self._random.randint(*SHORT_WORDS), tokens))
        self._ahead = connection.begun
        await asyncio.wait([connection.ended], timeout=REPLY_TIMEOUT_S)
        check_whole(connection.recording().reply, tokens)
        self.whole += 1

    async def _leave(self, connection: Connection, plan: str) -> None:
        words = self._random.randint(*(LONG_WORDS if plan == "prefill" else SHORT_WORDS))
        connection.send(self._chat(words, ENDLESS_TOKENS))
        if plan == "prefill" and self._ahead:
            # Prompts are computed in order, so this one begins as the one ahead is answered.
            await asyncio.wait([self._ahead], timeout=REPLY_TIMEOUT_S)
        elif plan == "stream":
            await asyncio.wait([connection.begun], timeout=REPLY_TIMEOUT_S)
            if not connection.begun.done():
                raise invalid(f"a request got no token in {REPLY_TIMEOUT_S:g} s")
        if plan != "prefill":
            await asyncio.sleep(self._random.uniform(0, LONGEST_STAY_S))
        if not connection.begun.done():
            self.left_before_a_token[plan] += 1
        elif failure := connection.recording().reply.failure:
            raise invalid(f"a request failed ({failure})")
        else:
            self.left_mid_stream += 1
