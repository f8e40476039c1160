"""The items of a response's output, and the events that open, extend and close each."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from ..replies import Json
from ..tools.deltas import CallStart


class OutputItem(ABC):
    id_prefix: ClassVar[str]

    def __init__(self, index: int) -> None:
        self.status = "in_progress"
        self.texts: list[str] = []
        self.logprobs: list[Json] = []
        self._id = f"{self.id_prefix}_{secrets.token_hex(16)}"
        self._index = index
        self._place: Json = {"item_id": self._id, "output_index": index}

    def json(self) -> Json:
        return {"id": self._id, "status": self.status, **self._body()}

    def opening_events(self) -> Iterator[Json]:
        yield self._item_event("added")

    @abstractmethod
    def delta_event(self, text: str, logprobs: list[Json]) -> Json: ...

    def closing_events(self) -> Iterator[Json]:
        yield self._item_event("done")

    @abstractmethod
    def _body(self) -> Json: ...

    def _item_event(self, name: str) -> Json:
        kind = f"response.output_item.{name}"
        return {"type": kind, "output_index": self._index, "item": self.json()}


class CallItem(OutputItem):
    id_prefix = "fc"

    def __init__(self, index: int, start: CallStart) -> None:
        super().__init__(index)
        self._call = {"name": start.name, "call_id": start.id}

    def delta_event(self, text: str, logprobs: list[Json]) -> Json:
        return {"type": "response.function_call_arguments.delta", **self._place, "delta": text}

    def closing_events(self) -> Iterator[Json]:
        whole = {"name": self._call["name"], "arguments": "".join(self.texts)}
        yield {"type": "response.function_call_arguments.done", **self._place, **whole}
        yield from super().closing_events()

    def _body(self) -> Json:
        return {"type": "function_call", **self._call, "arguments": "".join(self.texts)}


class _TextItem(OutputItem):
    """Its content is one part."""

    part_type: ClassVar[str]

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._place["content_index"] = 0

    def opening_events(self) -> Iterator[Json]:
        yield from super().opening_events()
        yield {"type": "response.content_part.added", **self._place, "part": self._part()}

    def delta_event(self, text: str, logprobs: list[Json]) -> Json:
        kind = f"response.{self.part_type}.delta"
        return {"type": kind, **self._place, "delta": text, **self._scores(logprobs)}

    def closing_events(self) -> Iterator[Json]:
        whole = {"text": "".join(self.texts), **self._scores(self.logprobs)}
        yield {"type": f"response.{self.part_type}.done", **self._place, **whole}
        yield {"type": "response.content_part.done", **self._place, "part": self._part()}
        yield from super().closing_events()

    def _content(self) -> list[Json]:
        return [] if self.status == "in_progress" else [self._part()]

    def _part(self) -> Json:
        return {"type": self.part_type, "text": "".join(self.texts)}

    def _scores(self, logprobs: list[Json]) -> Json:
        return {}


class MessageItem(_TextItem):
    id_prefix = "msg"
    part_type = "output_text"

    def _body(self) -> Json:
        return {"type": "message", "role": "assistant", "content": self._content()}

    def _part(self) -> Json:
        return {**super()._part(), "annotations": [], "logprobs": self.logprobs[:]}

    def _scores(self, logprobs: list[Json]) -> Json:
        return {"logprobs": logprobs}


class ReasoningItem(_TextItem):
    id_prefix = "rs"
    part_type = "reasoning_text"

    def _body(self) -> Json:
        return {"type": "reasoning", "summary": [], "content": self._content()}
