"""What `influx_inspect export` writes: line protocol in sections, one for each database."""

import io
import itertools
from collections.abc import Iterable, Iterator
from typing import IO, Any

OPENINGS = (b"# INFLUXDB EXPORT", b"# DDL\n", b"# DML\n")
_DATABASE = b"# CONTEXT-DATABASE:"


def sections(dump: Iterable[bytes]) -> Iterator[tuple[str | None, IO[bytes]]]:
    """Each database's name and lines, to be read before the next are asked for."""
    database = None

    def database_of(line: bytes) -> str | None:
        nonlocal database
        if line.startswith(_DATABASE):
            database = line.removeprefix(_DATABASE).strip().decode(errors="surrogateescape")
        return database

    # As comments, the statements keep the line numbers right.
    lines = (b"#" + line if line.startswith(b"CREATE DATABASE ") else line for line in dump)
    for name, section in itertools.groupby(lines, database_of):
        yield name, io.BufferedReader(_Stream(section))


class _Stream(io.RawIOBase):
    def __init__(self, lines: Iterator[bytes]) -> None:
        self._lines = lines
        self._unread = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._unread.readinto(buffer):
            return size
        self._unread = io.BytesIO(b"".join(itertools.islice(self._lines, 100)))
        return self._unread.readinto(buffer)
