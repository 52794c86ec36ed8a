"""A file to import: named or standard input, plain or gzipped."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, cast

from rackloop.cli.progress import progress
from rackloop.cli.terminal import counted, note
from rackloop.core.errors import BadInput, RackloopError

STDIN = Path("-")
_GZIP_FIRST_BYTE = b"\x1f"
# By their first bytes. Read as lines, each would give a screen of noise.
_UNREADABLE = {
    (b"PK\x03\x04",): "a workbook or a zip archive; save the sheet as CSV UTF-8, or unpack it",
    (b"\xd0\xcf\x11\xe0",): "a workbook; save the sheet as CSV UTF-8",
    (b"\xff\xfe", b"\xfe\xff"): "not UTF-8 text but UTF-16; save it as CSV UTF-8",
    (b"\xfd7zXZ",): "packed with xz; unpack it, or pipe it from xzcat",
    (b"\x28\xb5\x2f\xfd",): "packed with zstd; unpack it, or pipe it from zstdcat",
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): (
        "packed with bzip2; unpack it, or pipe it from bzcat"
    ),
}


class InputFile(NamedTuple):
    name: str
    file: io.BufferedReader
    content: io.BufferedReader  # after gunzip

    @contextmanager
    def progress(self) -> Iterator[Callable[[], None]]:
        """A bar, and a function that moves it to where the reading has got."""
        size = os.fstat(self.file.fileno()).st_size if self.file.seekable() else None
        with progress(self.name, size, in_bytes=bool(size)) as advance:
            yield lambda: advance(self.file.tell() if size else 0)


def input_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


@contextmanager
def open_input(path: Path) -> Iterator[InputFile]:
    """Failures of reading, inside the block too, become BadInput."""
    try:
        with open(
            sys.stdin.fileno() if path == STDIN else path, "rb", closefd=path != STDIN
        ) as file:
            packed = file.peek(1).startswith(_GZIP_FIRST_BYTE)
            content = gzip.GzipFile(fileobj=file) if packed else file
            opening = content.peek(1)
            for marks, what in _UNREADABLE.items():
                if opening.startswith(marks):
                    raise BadInput(f"it is {what}")
            yield InputFile(input_name(path), file, cast(io.BufferedReader, content))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadInput(f"the gzip data is damaged or cut short: {error}") from None
    except OSError as error:
        raise BadInput(error.strerror or str(error)) from None


def require_files(paths: Iterable[Path]) -> None:
    """Before any is imported."""
    for path in paths:
        if path != STDIN and not path.exists():
            raise BadInput(f"{path}: no such file")


def report_failure(name: str, error: RackloopError, stored: int, noun: str) -> None:
    """Returns only if the fault is this input's own, so that the others may be sound."""
    message = f"{name}: {error} ({counted(stored, noun) if stored else 'nothing'} stored)"
    if not isinstance(error, BadInput):
        raise RackloopError(message) from None
    note(f"rackloop: {message}")
