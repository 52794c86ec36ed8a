"""Samples as a long CSV table, which `layout` recognises and reads back exactly."""

from collections.abc import Iterable, Sequence

import numpy as np

from rackloop.collectors.tables.formulas import guard, label_header
from rackloop.collectors.wire.line_writer import join_columns, spell_numbers
from rackloop.core.samples import Runs
from rackloop.core.series import NAME, key_labels
from rackloop.core.timetext import format_time


class CsvWriter:
    """The columns are time, `__name__`, the labels, value and, if there are events, text."""

    def __init__(self, labels: Sequence[str], with_text: bool) -> None:
        self._labels = [NAME, *(label for label in labels if label != NAME)]
        self._end = b",\n" if with_text else b"\n"
        titles = ["time", *map(label_header, self._labels), "value", *["text"] * with_text]
        self.header = _row(titles) + b"\n"

    def head(self, key: bytes, split: int) -> bytes:
        """What stands between a series' times and its values. CSV cannot say `split`."""
        labels = key_labels(key)
        return b",%b," % _row(guard(labels.get(label, "")) for label in self._labels)

    def samples(self, heads: Sequence[bytes], runs: Runs) -> bytes:
        times = runs.times.view("M8[ns]").astype("S29").tolist()
        zoned_heads = np.array([b"Z" + head for head in heads], object)
        values = spell_numbers(runs.bits, runs.kinds, suffixed=False)
        return join_columns(times, zoned_heads.repeat(np.diff(runs.offsets)), values, self._end)

    def event(self, head: bytes, time_ns: int, text: str) -> bytes:
        # Nine decimals, like the samples, so that the column has one format.
        seconds, nanoseconds = divmod(time_ns, 10**9)
        time = f"{format_time(seconds * 10**9)[:-1]}.{nanoseconds:09d}Z"
        return b"%b%b,%b\n" % (time.encode(), head, _row([guard(text)]))


def _row(cells: Iterable[str]) -> bytes:
    # Semicolons and tabs too: a spreadsheet may split at them, and find a formula behind.
    quoted = (
        '"' + cell.replace('"', '""') + '"' if set(cell) & set(',;\t"\r\n') else cell
        for cell in cells
    )
    return ",".join(quoted).encode()
