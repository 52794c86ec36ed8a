"""Showing text that others wrote without letting it steer the terminal."""

import sys

_CONTROLS = {code: f"\\x{code:02x}" for code in [*range(0x20), *range(0x7F, 0xA0)]}


def printable(text: str) -> str:
    return text if text.isprintable() else text.translate(_CONTROLS)


def note(message: str) -> None:
    """Tell the user something on stderr, apart from a command's result."""
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
