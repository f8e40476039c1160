"""The models that a frontend serves now, and which of them a request means."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ...nic.address import Address
from ..access.admission import Admission
from ..api_error import ApiError, bad_field, no_such_model, quoted
from ..fleet.fleet import Fleet
from ..jobs import JobBuilder
from ..json_body import parse_body
from ..metrics.ledger import Ledger
from ..service import Commons, Derived
from ..settings import ServerSettings
from ..text_workers import TextWorkers
from ..vocabulary import Vocabulary
from ..workers.board import Board
from .model import Model

# For so long a name whose engines have all left is 503, which clients retry, and not 404.
ABSENCE_SECONDS = 600.0
MOST_ABSENT_NAMES = 256
_RETIREMENT_LOOK_SECONDS = 0.25


class Catalog:
    """For use on one event loop. It owns the fleets of the models that are added."""

    def __init__(
        self, settings: ServerSettings, board: Board | None = None, engines: Sequence[Address] = ()
    ) -> None:
        """`engines` are those of the --engine flags."""
        self.settings = settings
        self.board = board = board or Board()
        self.kept, self.live = Ledger(board.kept[board.worker]), Ledger(board.live[board.worker])
        self.places = {address: place for place, address in enumerate(dict.fromkeys(engines))}
        admission = Admission(settings.max_queued_requests, board, settings.api_keys)
        self.commons = Commons(TextWorkers(), admission)
        self.models: list[Model] = []  # by name, so that every worker lists them alike
        self.by_name: dict[str, Model] = {}
        self.unplaced: Mapping[Address, str] = {}  # engines that are in no fleet, and why
        self.retiring: dict[Model, asyncio.Task[None]] = {}
        self._absent: dict[str, float] = {}  # until when, the soonest first

    async def load(self, fleet: Fleet) -> JobBuilder:
        """For an open fleet. Raises HostlessError if its text or --chat-template is broken."""
        engine = fleet.model
        names = [*dict.fromkeys(self.settings.served_model_name)] or [engine.model_name]
        template, known = self.settings.chat_template, self._vocabulary_for(fleet)
        return await asyncio.to_thread(JobBuilder, engine.text, names, template, known)

    def add(self, fleet: Fleet, jobs: JobBuilder) -> Model:
        model = Model(fleet, jobs, self.commons, (self.kept, self.live), self.places)
        self.models.append(model)
        self._index()
        return model

    def rename(self, model: Model, names: Sequence[str]) -> None:
        model.jobs.model_names = names
        self._index()

    def retire(self, model: Model) -> None:
        """It gets no new requests, and is closed when those that run have ended."""
        self.models.remove(model)
        self._index()
        self.retiring[model] = asyncio.create_task(self._close_when_idle(model))

    async def choose(self, body: bytes) -> tuple[Model, bytes | Derived]:
        """With a lone model the body is left unread, and its service checks the name."""
        if len(self.models) == 1 and not (self._absent and self._some_absent()):
            return self.models[0], body
        fields = await self.commons.workers.read(parse_body, body)
        return self.find(fields.get("model")), Derived(fields, body)

    def find(self, name: Any) -> Model:
        if name is None or name == "":
            if len(self.models) == 1:
                return self.models[0]
            served = ", ".join(map(repr, self.by_name))
            raise bad_field("model", f"is required, since this server has several: {served}.")
        if not isinstance(name, str):
            raise bad_field("model", "must be a string.")
        if model := self.by_name.get(name):
            return model
        if self._some_absent() and name in self._absent:
            message = f"The last engine of {quoted(name)} has left: try again when one has joined."
            raise ApiError(503, message, code="link_lost")
        raise no_such_model(name, self.by_name)

    def problem(self) -> str | None:
        """Why no model can be served, or None if one can."""
        causes = []
        for model in self.models:
            if not (cause := model.fleet.problem()):
                return None
            causes.append(f"{model.names[0]!r}: {cause}" if len(self.models) > 1 else cause)
        return " ".join([*causes, *(f"{engine}: {why}" for engine, why in self.unplaced.items())])

    def end_requests(self) -> None:
        """Fails those that are still running, and any that would start."""
        for model in (*self.models, *self.retiring):
            model.service.close()
        self.commons.workers.close()

    async def close(self) -> None:
        self.end_requests()
        await asyncio.gather(*(m.fleet.close() for m in self.models), *self.retiring.values())

    def _index(self) -> None:
        before, until = self.by_name, time.monotonic() + ABSENCE_SECONDS
        self.models.sort(key=lambda model: model.names[0])
        self.by_name = {name: model for model in self.models for name in model.names}
        absent = self._absent | dict.fromkeys(before, until)
        still = [(name, end) for name, end in absent.items() if name not in self.by_name]
        self._absent = dict(still[-MOST_ABSENT_NAMES:])

    def _some_absent(self) -> bool:
        while self._absent and self._absent[oldest := next(iter(self._absent))] < time.monotonic():
            del self._absent[oldest]
        return bool(self._absent)

    def _vocabulary_for(self, fleet: Fleet) -> Vocabulary | None:
        """Another model's, if it will do: `tokenizers` holds the GIL while it reads one."""
        wanted = fleet.model.text
        for model in self.models:
            text = model.fleet.model.text
            same_file = text.tokenizer_json == wanted.tokenizer_json
            if same_file and text.special_tokens == wanted.special_tokens:
                return model.jobs.vocabulary
        return None

    async def _close_when_idle(self, model: Model) -> None:
        try:
            while model.service.busy:  # a run ends with its engine, which is on its way out
                await asyncio.sleep(_RETIREMENT_LOOK_SECONDS)
            model.service.close()
            await model.fleet.close()
            model.publisher.publish()
        finally:
            del self.retiring[model]
