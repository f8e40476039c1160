"""Prints a reply as it streams: the answer on stdout, and all else on stderr."""

import os
import sys
from typing import TextIO

from ...bench.reply import Choice, Reply, RequestFailedError
from .safe_text import harmless

MOST_REPLY_CHARACTERS = 16 << 20


class ReaderLeftError(Exception):
    """Nobody reads the output any more, as under `| head`."""


class ShownReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self.answer: list[str] = []
        self._characters = 0
        self._finish_reason: str | None = None
        self._reasoning = False
        self._open_line: TextIO | None = None  # where the last line has not been ended

    def take_choice(self, choice: Choice, now: float) -> None:
        if delta := choice.delta:
            reasoning = delta.reasoning or delta.reasoning_content or ""
            self._characters += len(reasoning) + len(delta.content or "")
            if self._characters > MOST_REPLY_CHARACTERS:
                raise RequestFailedError(f"the reply is over {MOST_REPLY_CHARACTERS} characters")
            self._show_reasoning(reasoning)
            self._show_answer(delta.content or "")
        self._finish_reason = choice.finish_reason or self._finish_reason
        super().take_choice(choice, now)

    def end_line(self) -> None:
        if self._open_line:
            self._write(self._open_line, "\n")

    def remark_on_end(self) -> None:
        if self._finish_reason == "length":
            self._write(sys.stderr, "[The reply reached its length limit.]\n")
        elif not self.answer:
            self._write(sys.stderr, "[The reply has no text.]\n")

    def _show_reasoning(self, text: str) -> None:
        if text.strip() and not self._reasoning:
            self.end_line()
            self._reasoning, text = True, f"[Reasoning]\n{text.lstrip()}"
        if text and self._reasoning:
            self._write(sys.stderr, text)

    def _show_answer(self, text: str) -> None:
        # Models leave blank lines between their reasoning and their answer.
        if not (text := text if self.answer else text.lstrip("\n")):
            return
        if self._reasoning:
            self.end_line()
            self._write(sys.stderr, "[Answer]\n")
            self._reasoning = False
        self.answer.append(text)
        self._write(sys.stdout, text)

    def _write(self, stream: TextIO, text: str) -> None:
        self._open_line = None if text.endswith("\n") else stream
        shown = harmless(text)
        if stream is sys.stderr and _takes_styles(stream):
            shown = f"\x1b[2m{shown}\x1b[0m"  # in one write, so that Ctrl-C leaves nothing dim
        try:
            print(shown, end="", file=stream, flush=True)
        except BrokenPipeError:
            self._open_line = None
            raise ReaderLeftError from None


def _takes_styles(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
