"""Errors whose message is meant for the user."""


class RackloopError(Exception):
    """A failure that its message explains; the CLI prints it without a traceback."""


class BadInput(RackloopError, ValueError):
    """The request, file or setting is wrong, and repeating it cannot help."""


class TooLarge(BadInput):
    """It would be taken in smaller parts. HTTP answers 413."""


class Unavailable(RackloopError):
    """The work cannot be done now, and may be repeated later. HTTP answers 503."""


class Damaged(RackloopError):
    """Stored bytes are missing or fail their checksum."""
