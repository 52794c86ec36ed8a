"""rackloop export."""

import gzip
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Annotated, Literal, cast

from cyclopts import Parameter

from rackloop.cli.options import Url, time_range
from rackloop.cli.output_file import open_output
from rackloop.cli.progress import progress
from rackloop.cli.terminal import counted, note, printable_lines
from rackloop.cli.why_empty import why_empty
from rackloop.client.connection import Connection
from rackloop.client.download import download
from rackloop.core.clock import EARLIEST, LATEST, system_clock
from rackloop.core.errors import BadInput

_QUICK_GZIP = 3
_FORMATS = {".csv": "csv", ".parquet": "parquet"}
_OTHER_FORMATS = {".bz2", ".json", ".ods", ".tsv", ".xls", ".xlsx", ".xz", ".zip", ".zst"}
_NOT_STORED = "it is not stored, but `rackloop query --format csv` computes it"

_Piece = tuple[bytes, int]  # with its number of lines or rows


def export(
    selector: str,
    /,
    *,
    since: str | None = None,
    until: str | None = None,
    format: Literal["line", "csv", "parquet"] | None = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    url: Url = None,
) -> None:
    """Write stored samples out exactly, as line protocol, CSV or Parquet.

    Examples:

    ```
    rackloop export node_load1 --since 1h
    rackloop export '{host="n01"}' --output n01.csv
    rackloop export power_usage --since 30d --output power.parquet
    rackloop export '{__name__=~".+"}' --output everything.lp.gz
    ```

    Parameters
    ----------
    selector
        A PromQL selector.
    since
        The first time to include: 2h (ago), '2026-03-01 14:00' (local) or an epoch number.
        Default: all history.
    until
        The last time to include.
    format
        Default: csv or parquet if the output's name says so, else line.
    output
        A file, which appears only once it is complete, and never empty; gzipped if it ends in .gz.
        Default: standard output.
    """
    start_ns, end_ns = time_range(since, until, system_clock())
    if output in (Path("-"), Path("/dev/stdout")):
        output = None
    suffix = Path(output.name.lower().removesuffix(".gz")).suffix if output else ""
    if suffix in _OTHER_FORMATS:
        raise BadInput(f"export writes no {suffix}; take .lp, .lp.gz, .csv, .csv.gz or .parquet")
    file_format = format or _FORMATS.get(suffix, "line")
    is_shown = not output and sys.stdout.isatty()
    with Connection(url) as connection:
        pieces: Iterable[_Piece]
        if file_format == "parquet":
            if is_shown:
                raise BadInput("Parquet is not text; name a file with --output")
            from rackloop.cli.export_parquet import parquet_pieces  # pyarrow loads slowly

            pieces = parquet_pieces(connection, selector, start_ns, end_ns)
        else:
            texts = download(connection, selector, start_ns, end_ns, file_format)
            pieces = ((text, text.count(b"\n")) for text in texts)

        def why_nothing() -> str:
            ends_ns = (
                EARLIEST if start_ns is None else start_ns,
                LATEST if end_ns is None else end_ns,
            )
            return why_empty(connection, selector, *ends_ns, if_virtual=_NOT_STORED)

        if not output:
            if not (_show(pieces) if is_shown else _copy(pieces, sys.stdout.buffer)):
                note(f"Nothing to export. {why_nothing()}")
            return
        with _writing(output) as file:
            if not (lines := _copy(pieces, file)):
                raise BadInput(f"nothing to export, so {output} was not written. {why_nothing()}")
    note(f"Wrote {counted(lines, 'row' if file_format == 'parquet' else 'line')} to {output}.")


def _copy(pieces: Iterable[_Piece], file: IO[bytes]) -> int:
    """Returns the number of lines."""
    lines = size = 0
    # The reader of a pipe may be drawing on the same terminal.
    bar = progress("exporting", None, in_bytes=True) if file.seekable() else nullcontext(None)
    with bar as advance:
        for piece, count in pieces:
            file.write(piece)
            lines, size = lines + count, size + len(piece)
            if advance:
                advance(size)
    return lines


def _show(pieces: Iterable[_Piece]) -> int:
    lines, unfinished = 0, b""
    for piece, count in pieces:
        whole, end, unfinished = (unfinished + piece).rpartition(b"\n")
        sys.stdout.write(printable_lines((whole + end).decode(errors="replace")))
        lines += count
    return lines


@contextmanager
def _writing(path: Path) -> Iterator[IO[bytes]]:
    with open_output(path) as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile(path.name, "wb", _QUICK_GZIP, file) as packed:
                yield cast(IO[bytes], packed)
        else:
            yield file
