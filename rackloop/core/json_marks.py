"""Sizing JSON before it is parsed, since tiny values take thirty times their bytes."""

MARKS = "commas and opening brackets"


def count_marks(text: bytes) -> int:
    """A measure of how many values it holds."""
    return sum(map(text.count, b",[{"))
