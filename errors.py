"""The one kind of error that a command prints without a traceback."""


class HostlessError(Exception):
    """A failure that the user can mend. Its text is one line: the cause, then the remedy."""

    def one_line(self) -> str:
        """The text, with any line break or control character from a user's input spelt out."""
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(self))
