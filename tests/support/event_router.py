"""A router that reads vLLM's KV events. Its structs owe nothing to the publisher's."""

from typing import Annotated

import msgspec

Hash = Annotated[int, msgspec.Meta(ge=0)]


class BlockStored(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    block_hashes: list[Hash]
    parent_block_hash: Hash | None
    token_ids: list[int]
    block_size: int
    lora_id: int | None
    medium: str | None
    lora_name: str | None


class BlockRemoved(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    block_hashes: list[Hash]
    medium: str | None


class AllBlocksCleared(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    pass


class Router:
    """Keeps, for each block, all the tokens up to its end."""

    def __init__(self, subscriber):
        self.subscriber = subscriber
        self.prefixes, self.topics, self.numbers, self.events = {}, set(), [], []

    def receive(self):
        topic, number, payload = self.subscriber.recv_multipart()
        batch = tuple[float, list[BlockStored | BlockRemoved | AllBlocksCleared], int]
        _, received, rank = msgspec.msgpack.decode(payload, type=batch)
        assert (len(number), rank) == (8, 0)
        self.topics.add(topic)
        self.numbers.append(int.from_bytes(number, "big"))
        self.events += received
        return received

    def follow_until(self, condition):
        while not condition():
            for event in self.receive():
                self._apply(event)

    def _apply(self, event):
        if isinstance(event, AllBlocksCleared):
            self.prefixes.clear()
        elif isinstance(event, BlockRemoved):
            for each in event.block_hashes:
                del self.prefixes[each]
        else:
            assert len(event.token_ids) == event.block_size * len(event.block_hashes)
            parent = event.parent_block_hash
            before = [] if parent is None else self.prefixes[parent]
            for count, each in enumerate(event.block_hashes, 1):
                assert each not in self.prefixes
                self.prefixes[each] = before + event.token_ids[: count * event.block_size]

    def holds(self, tokens):
        return tokens in self.prefixes.values()
