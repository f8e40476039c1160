"""Grammars on a real event loop, with a stand-in for the engine."""

import asyncio

import pytest

from hostless.frontends.api_error import ApiError
from hostless.frontends.grammar import Grammars
from hostless.frontends.vocabulary import Vocabulary


class Reply:
    """A ticket that keeps what its guide writes."""

    def __init__(self, grammar, stop_ids, first_position=7):
        self._news = asyncio.Queue()
        self._position = first_position
        self.guide = grammar.guide(self, first_position, stop_ids, self._news.put_nowait)

    def write_mask(self, position, bits):
        assert position == self._position
        self._position += 1
        self._news.put_nowait(bytes(bits))

    @property
    def has_news(self):
        return not self._news.empty()

    async def mask(self):
        news = await self._news.get()
        if isinstance(news, ApiError):
            raise news
        return news

    async def allowed(self):
        bits = int.from_bytes(await self.mask(), "little")
        return [id for id in range(bits.bit_length()) if bits >> id & 1]


class Rig:
    def __init__(self, runner, engine, extra_rows=0):
        self.run = runner.run
        self.vocabulary = Vocabulary(engine.text)
        self.end_ids = engine.text.end_ids
        self.tokens = engine.limits.vocab_size
        self.grammars = Grammars(self.vocabulary, self.tokens + extra_rows)

    def compile(self, spec, tenant=""):
        return self.run(self.grammars.compile(spec, tenant))

    def ids(self, text):
        return self.vocabulary.encode(text, add_special_tokens=False)

    async def start(self, spec, stop_ids=None):
        stop_ids = self.end_ids if stop_ids is None else stop_ids
        return Reply(await self.grammars.compile(spec), stop_ids)

    def accepts(self, spec, text):
        async def follow():
            reply = await self.start(spec)
            for id in self.ids(text):
                if id not in await reply.allowed():
                    return False
                reply.guide.advance(id)
            return self.end_ids[0] in await reply.allowed()

        return self.run(follow())

    def sample(self, spec, choose, most=600):
        """The text that results when `choose` picks among the allowed ids, if it ends."""

        async def follow():
            reply, text = await self.start(spec), b""
            for _ in range(most):
                id = choose(await reply.allowed())
                if id in self.end_ids:
                    return text.decode()
                assert id < self.tokens
                assert id not in self.vocabulary.special_ids
                text += self.vocabulary.token_bytes(id)
                reply.guide.advance(id)
            return None

        return self.run(follow())


@pytest.fixture(scope="module")
def make_rig(describe_engine, byte_level):
    rigs = []
    with asyncio.Runner() as runner:

        def make(tokenizer=byte_level, extra_rows=0):
            rigs.append(Rig(runner, describe_engine(tokenizer), extra_rows))
            return rigs[-1]

        yield make
        for rig in rigs:
            rig.grammars.close()


@pytest.fixture(scope="module")
def rig(make_rig):
    return make_rig()
