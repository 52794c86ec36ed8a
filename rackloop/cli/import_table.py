"""The part of `rackloop import` that handles CSV and TSV."""

import io
import tempfile
import textwrap
from collections.abc import Callable, Iterator

import numpy as np

from rackloop.cli.progress import progress
from rackloop.cli.source import Source
from rackloop.cli.terminal import counted
from rackloop.client.connection import Connection
from rackloop.client.upload import send_batch, send_lines
from rackloop.collectors.tables.options import TableOptions
from rackloop.collectors.tables.reader import TableReader
from rackloop.collectors.tables.staging import Piece, StagedTable
from rackloop.collectors.wire.line_writer import LineWriter
from rackloop.core.batch import Batch
from rackloop.core.errors import BadInput
from rackloop.core.limits import BODY_BYTES
from rackloop.core.receipt import Receipt, Refusal
from rackloop.core.timetext import format_time

_NAMES_WIDTH = 200


def import_table(
    connection: Connection,
    source: Source,
    options: TableOptions,
    unit_ns: int | None,
    report: Callable[[Receipt], None],
) -> list[str]:
    """Returns notes for the summary."""
    connection.request("GET", "/ping")  # rather than learn after a long read that nobody is there
    with tempfile.TemporaryFile() as scratch:
        text = io.TextIOWrapper(source.content, encoding="utf-8-sig", newline="")
        try:
            reader = TableReader(text, options, unit_ns)
            table = StagedTable(reader, scratch)
            with source.progress() as advance:
                for rows in reader:
                    table.add(rows)
                    advance()
        except UnicodeDecodeError:
            raise BadInput("it is not UTF-8 text; save it as CSV UTF-8") from None
        finally:
            text.detach()
        if not table.piece_count:
            raise BadInput(
                f"there are no rows below the header in line {reader.layout.header.line}"
            )
        if not options.keep_last:
            table.refuse_overwrites()

        metrics: set[bytes] = set()
        with progress("sending", table.piece_count) as sent:
            for done, piece in enumerate(table.pieces(), 1):
                for receipt in (
                    *_send_samples(connection, piece),
                    *_send_events(connection, piece),
                ):
                    report(receipt)
                metrics.update(key.partition(b"\0")[0] for key in piece.batch.keys)
                sent(done)

    names = b", ".join(sorted(metrics)).decode()
    return [
        " to ".join(map(format_time, table.span())),
        f"{counted(len(metrics), 'metric')}: {textwrap.shorten(names, _NAMES_WIDTH)}",
        *reader.notes(),
    ]


def _send_samples(connection: Connection, piece: Piece) -> Iterator[Receipt]:
    """A batch has no lines, so a refusal can name only the range that it came from."""
    for encoded in _encoded(piece.batch) if piece.batch.samples.size else ():
        receipt = send_batch(connection, encoded)
        place = f"lines {piece.first_line} to {piece.last_line}"
        receipt.refusals = [Refusal(r.cause, f"{place}: {r.message}") for r in receipt.refusals]
        yield receipt


def _encoded(batch: Batch) -> Iterator[bytes]:
    """In halves where the names of many series make it too large for one request."""
    encoded = batch.encode()
    if len(encoded) <= BODY_BYTES // 2 or batch.samples.size == 1:
        yield encoded
        return
    middle = batch.samples.size // 2
    for half in map(batch.samples.take, (slice(middle), slice(middle, None))):
        used, series = np.unique(half.series, return_inverse=True)
        keys = [batch.keys[each] for each in used]
        yield from _encoded(Batch(keys, half._replace(series=series.astype(np.int32))))


def _send_events(connection: Connection, piece: Piece) -> Iterator[Receipt]:
    """Text travels as line protocol, since a batch holds only numbers."""
    writer = LineWriter()
    series = {event.series for event in piece.events}
    heads = {each: writer.head(piece.batch.keys[each], 0) for each in series}
    lines = [writer.event(heads[each], time_ns, text) for each, time_ns, text in piece.events]
    if not lines:
        return
    origins = np.repeat(piece.event_lines, [line.count(b"\n") for line in lines])
    for receipt in send_lines(connection, io.BytesIO(b"".join(lines)), precision="ns"):
        receipt.refusals = [
            Refusal(r.cause, r.message, r.line and int(origins[r.line - 1]))
            for r in receipt.refusals
        ]
        yield receipt
