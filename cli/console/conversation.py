"""A chat with one server: its history, and each turn."""

import asyncio
from collections.abc import Mapping

from ...bench.client import CHAT_COMPLETIONS, Client
from ...errors import HostlessError
from .shown_reply import ShownReply

_KEY_REMEDY = "give --api-key, or set HOSTLESS_API_KEY"


class Conversation:
    def __init__(
        self,
        root: str,
        api_key: str,
        timeout: float,
        *,
        model: str | None,
        system: str | None,
        fields: Mapping[str, object],
    ) -> None:
        """Raises HostlessError unless the server answers. `fields` that are None are not sent."""
        self.root = root
        self._api_key = api_key
        self._timeout = timeout
        self._fields = {name: value for name, value in fields.items() if value is not None}
        self._opening = [_message("system", system)] if system else []
        self.history: list[dict[str, str]] = []
        self.model = _sendable(asyncio.run(self._choose_model(model)))

    def say(self, text: str) -> None:
        """Prints the reply as it comes. Ctrl-C hangs up, which cancels it, and is raised on.

        A turn joins the history if any answer came, so that roles always alternate.
        """
        question, reply = _message("user", text), ShownReply()
        try:
            asyncio.run(self._stream([*self._opening, *self.history, question], reply))
        finally:
            reply.end_line()
            if reply.answer:
                self.history += [question, _message("assistant", "".join(reply.answer))]
        if reply.failure:
            raise HostlessError(self._explain(reply.failure))
        reply.remark_on_end()

    def _explain(self, failure: str) -> str:
        if failure.startswith(("HTTP 401", "HTTP 403")):
            return f"{failure.rstrip('.')}; {_KEY_REMEDY}"
        return failure if failure.startswith("HTTP") else f"{self.root} failed: {failure}"

    async def _choose_model(self, wanted: str | None) -> str:
        async with Client(self.root, self._timeout, self._api_key) as client:
            return await client.choose_model(wanted, _KEY_REMEDY)

    async def _stream(self, messages: list[dict[str, str]], reply: ShownReply) -> None:
        body = {"model": self.model, "messages": messages, "stream": True, **self._fields}
        async with Client(self.root, self._timeout, self._api_key) as client:
            await client.stream(CHAT_COMPLETIONS, body, reply)


def _message(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": _sendable(content)}


def _sendable(text: str) -> str:
    """An argument's bytes that the locale lacks arrive as surrogates, which JSON cannot carry."""
    return text.encode(errors="surrogateescape").decode(errors="replace")
