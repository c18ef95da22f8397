"""What users are meant to see in place of a traceback."""

import sys


class UserError(Exception):
    """A mistake that the user can fix. The message is one line: the cause, then the cure."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run. The message says how to go on."""


def one_line(error: object) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def say(*lines: str | None) -> None:
    """Progress and warnings go to stderr."""
    print("\n".join(filter(None, lines)), file=sys.stderr, flush=True)
