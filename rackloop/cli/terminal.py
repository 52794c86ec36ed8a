"""Printing for people. Text that others wrote never gets to steer the terminal."""

import re
import sys
from collections.abc import Container, Sequence

_CONTROLS = {code: f"\\x{code:02x}" for code in [*range(0x20), *range(0x7F, 0xA0)]}


def printable(text: str) -> str:
    return text if text.isprintable() else text.translate(_CONTROLS)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def note(message: str) -> None:
    """Tell the user something on stderr, apart from a command's result."""
    print(printable_lines(message), file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 or noun.endswith('s') else 's'}"


def natural_order(text: str) -> str:
    """A sort key that puts n2 before n10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)


def print_json(text: str) -> None:
    """As it is for programs, and indented for people."""
    if sys.stdout.isatty():
        import msgspec

        text = printable_lines(msgspec.json.format(text))
    print(text)


def print_table(
    titles: Sequence[str] | None, rows: Sequence[Sequence[str]], right: Container[int] = ()
) -> None:
    """Aligned columns that are never cut or wrapped; `right` holds those of numbers.

    rich's tables take most of a millisecond for each row, and a cluster has thousands.
    """
    columns = []
    for position, cells in enumerate(zip(*([titles] if titles else []), *rows, strict=True)):
        texts = list(map(printable, cells))
        widths = list(map(_width, texts))
        # One long last cell would otherwise make every row as long, for a while.
        is_last = position == len(titles or rows[0]) - 1
        widest = 0 if is_last and position not in right else max(widths)
        columns.append(
            [
                " " * (widest - width) + text
                if position in right
                else text + " " * (widest - width)
                for text, width in zip(texts, widths, strict=True)
            ]
        )
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if titles and sys.stdout.isatty():
        lines[0] = f"\x1b[1m{lines[0]}\x1b[0m"
    print("\n".join(lines))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
