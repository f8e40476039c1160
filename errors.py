"""The one kind of error that a command prints without a traceback."""


class HostlessError(Exception):
    """A failure that the user can mend. Its text is one line: the cause, then the remedy."""
