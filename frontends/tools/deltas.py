"""What a parser finds in a reply, in the order in which the model wrote it."""

import msgspec


class Reasoning(msgspec.Struct, frozen=True, gc=False):
    text: str


class Content(msgspec.Struct, frozen=True, gc=False):
    text: str


class CallStart(msgspec.Struct, frozen=True, gc=False):
    index: int
    id: str
    name: str


class CallArguments(msgspec.Struct, frozen=True, gc=False):
    """More of the JSON text of the call that started last."""

    index: int
    text: str


Delta = Reasoning | Content | CallStart | CallArguments
