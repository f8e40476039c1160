"""Masked requests, under a stand-in for a grammar."""

import asyncio

import numpy as np

from hostless.ringbuf.mask import mask_bytes
from support.links import Reply, connected


def bits_of(allowed, vocab_size):
    flags = np.zeros(8 * mask_bytes(vocab_size), bool)
    flags[list(allowed)] = True
    return np.packbits(flags, bitorder="little")


def scattered(vocab_size, count=5):
    """A rule that allows a few tokens, and others at each position."""
    return lambda position: np.random.default_rng(position).choice(vocab_size, count).tolist()


class Guided(Reply):
    """`rule` gives the tokens that a position allows, or None to leave its mask unwritten."""

    def __init__(self, link, request, rule, vocab_size=None):
        self.rule, self._first = rule, len(request.prompt)
        self._vocab_size = vocab_size or link.engine.limits.vocab_size
        super().__init__(link, request)
        self._follow_rule(self._first)

    def write(self, position, allowed):
        self.ticket.write_mask(position, bits_of(allowed, self._vocab_size))

    def on_token(self, token):
        super().on_token(token)
        if token.position >= self._first:
            self._follow_rule(token.position + 1)

    def obeys(self, rule):
        return all(t.id in rule(t.position) for t in self.tokens if t.position >= self._first)

    def _follow_rule(self, position):
        if (allowed := self.rule(position)) is not None:
            self.write(position, allowed)


def guide(engine, rule, *requests, **fabric_options):
    """Submits them all at once, and returns their replies."""

    async def run():
        async with connected(engine.address, **fabric_options) as link:
            replies = [Guided(link, each, rule) for each in requests]
            return [await reply for reply in replies]

    return asyncio.run(run())
