"""Where `hostless chat` gets its messages: from a person's keyboard, or from a pipe."""

import os
import signal
import stat
import sys
from contextlib import suppress

from ...bench.reply import one_line
from ...errors import HostlessError
from ...frontends.text_files import encoding_of
from .conversation import Conversation
from .shown_reply import ReaderLeftError

MOST_PIPED_BYTES = 16 << 20
_PROMPT = "> "
_HELP = "Ctrl-C stops a reply, /clear forgets the conversation, and Ctrl-D or /exit leaves."


def ask_once(conversation: Conversation, message: str | None) -> int:
    parts = [part for part in (message, _piped_text()) if part and part.strip()]
    if not parts:
        raise HostlessError("There is no message; pipe one in, or give it with --quick.")
    with suppress(ReaderLeftError):
        conversation.say("\n\n".join(parts))
    return 0


def converse(conversation: Conversation) -> int:
    _edit_lines()
    _tell(f"Talking to {one_line(conversation.model)} at {one_line(conversation.root)}.\n{_HELP}")
    interrupted = False
    while True:
        try:
            line, interrupted = _read_line(), False
        except EOFError:
            _tell("")
            return 0
        except KeyboardInterrupt:
            _tell("" if interrupted else "\nCtrl-C again, or Ctrl-D, leaves.")
            if interrupted:
                return 128 + signal.SIGINT
            interrupted = True
            continue
        if not _act_on(line, conversation):
            return 0


def _act_on(line: str, conversation: Conversation) -> bool:
    """False to leave. Any other line that starts with a slash, such as a path, is a message."""
    match line.strip().lower():
        case "":
            pass
        case "/exit" | "/quit" | "/bye":
            return False
        case "/help" | "/?":
            _tell(_HELP)
        case "/clear":
            conversation.history.clear()
            _tell("The conversation starts afresh.")
        case _:
            try:
                conversation.say(line)
            except KeyboardInterrupt:
                _tell("[Stopped.]")
            except HostlessError as error:
                _tell(f"hostless: {error.one_line()}")
            except ReaderLeftError:
                return False
    return True


def _edit_lines() -> None:
    """Arrow keys recall and edit, and a paste of many lines is one message."""
    if sys.stdout.isatty():
        with suppress(ImportError):
            import readline

            if "libedit" not in (readline.__doc__ or "") and os.environ.get("TERM") != "dumb":
                readline.parse_and_bind("set enable-bracketed-paste on")


def _read_line() -> str:
    if sys.stdout.isatty():
        return input(f"\n{_PROMPT}")
    print(f"\n{_PROMPT}", end="", file=sys.stderr, flush=True)  # stdout has the answers alone
    return input()


def _piped_text() -> str:
    mode = os.fstat(sys.stdin.fileno()).st_mode
    if stat.S_ISCHR(mode):  # a terminal, or nothing
        return ""
    piped = sys.stdin.buffer.read(MOST_PIPED_BYTES + 1)
    if len(piped) > MOST_PIPED_BYTES:
        raise HostlessError(f"The input is over {MOST_PIPED_BYTES >> 20} MiB; send less.")
    return piped.decode(encoding_of(piped), "replace").rstrip("\r\n")


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
