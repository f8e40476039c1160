"""Prompts of a known length, made with no tokenizer."""

import random
from collections.abc import Sequence
from typing import Generic, TypeVar

Token = TypeVar("Token")

# Common enough to be one token each in the usual vocabularies.
_WORDS = """
able about after again air all also and any area back bad bank base bed before best better big
black blue board body book both box boy break build business but call can car card care case change
check child city class clear close code cold color come common control cost could country course
cover cut dark data date day deep design dog door down draw drive each early earth east easy edge
end even event ever every eye face fact fall family far fast field file find fire first fish floor
food foot for force form four free friend from front full game girl give glass good great green
ground group half hand hard have head health heart heat help here high history hold home horse hour
house how human image into just keep key kind king know land large last late law lead learn left
less letter level life light like line link list little live local long look love low made main
make man many map mark market match mean mind model money month more most mother move much music
name near need never new news next night north not note now number off office often old one only
open order other our out over page paper part party pass people person place plan plant play point
post power press price print public question range rate read ready real record red report rest
right river road rock room round rule run safe same school sea second see send set shape ship short
show side sign simple size sky sleep small some song sound south space stand star start state step
still stone stop store story street strong study sun system table take talk team test text than
that the then there thing think this three time today top town train tree true turn two under unit
use value very view voice walk wall want war watch water way week well west what when where white
who why wide will wind with wood word work world write year young
"""
WORDS = tuple(_WORDS.split())
_NUMBERED_TOKENS = 3


class PromptMaker(Generic[Token]):
    """Makes random prompts that part from each other as early as the vocabulary allows.

    A prompt opens with its serial number, lowest digit first, with tokens for digits. So the
    first token comes again only once every token has led a prompt, and then the second differs.
    """

    def __init__(self, vocabulary: Sequence[Token], rng: random.Random) -> None:
        self._rng = rng
        self._digits = [rng.sample(vocabulary, len(vocabulary)) for _ in range(_NUMBERED_TOKENS)]
        self._made = 0

    def make(self, length: int) -> list[Token]:
        serial = self._made
        self._made += 1
        opening = []
        for digits in self._digits[:length]:
            serial, digit = divmod(serial, len(digits))
            opening.append(digits[digit])
        return opening + self._rng.choices(self._digits[0], k=length - len(opening))
