"""The one error that users are meant to see."""


class UserError(Exception):
    """A mistake that the user can fix. The message is one line: the cause, then the cure."""
