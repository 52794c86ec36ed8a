"""InfluxDB line protocol, parsed straight into sample columns."""

import codecs
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from rackloop.collectors.wire import line_scanner as scanner
from rackloop.collectors.wire.counting import check_count
from rackloop.collectors.wire.line_keys import field_keys, key_bytes
from rackloop.collectors.wire.line_strings import Strings
from rackloop.core import limits
from rackloop.core.arrays import Bytes, Ids, grown
from rackloop.core.causes import Cause
from rackloop.core.clock import HOUR, LATEST, MILLISECOND, MINUTE, SECOND
from rackloop.core.errors import BadInput, TooLarge
from rackloop.core.interner import Interner
from rackloop.core.keys import Keys
from rackloop.core.receipt import LISTED_REFUSALS, Receipt, Refusal
from rackloop.core.samples import Admitted, Samples
from rackloop.core.series import TEXT
from rackloop.core.series_ids import REMEMBERED_JOB_SERIES, count_of_jobs
from rackloop.core.words import PADDING

PRECISIONS = {
    "ns": 1,
    "n": 1,
    "us": 1000,
    "u": 1000,
    "µ": 1000,
    "ms": MILLISECOND,
    "s": SECOND,
    "m": MINUTE,
    "h": HOUR,
}

# Gives each key its series, or minus the Cause of its refusal; the text is the token's host.
Register = Callable[[Keys, str], Ids]

_USUAL_BODY_BYTES = 4 << 20
_SHORTEST_FIELD = len("a=1,")
_SPARE_TOKENS = 1 << 20
_AT_ONCE = 8192


class LineOptions(NamedTuple):
    db: str = ""
    precision: str | None = None
    host: str = ""  # the only host that the sender may write, if any
    partial: bool = False  # leave an unfinished last line unread
    special_floats: bool = False  # take NaN, +Inf and -Inf, as export writes them
    rename: Callable[[Keys], Keys] | None = None  # equal ones must rename alike


class LineParser:
    """Remembers the series of every spelling that it has met. For one thread."""

    def __init__(self, register: Register) -> None:
        self._register = register
        self._body = np.empty(_USUAL_BODY_BYTES + PADDING, np.uint8)
        self._samples = Samples.empty(_USUAL_BODY_BYTES // _SHORTEST_FIELD)
        self._tally = np.zeros(scanner.TALLY_SIZE, np.int64)
        self._faults = np.zeros((LISTED_REFUSALS, 3), np.int64)
        self._forget()

    def parse(self, body: bytes, options: LineOptions, now_ns: int, oldest_ns: int) -> Admitted:
        """A line is taken or refused whole. One without a timestamp gets `now_ns`."""
        rules = self._rules(options, now_ns, oldest_ns)
        size = body.rfind(b"\n") + 1 if options.partial else len(body)
        if len(body) - size > limits.LINE_BYTES:
            raise BadInput(Cause.LINE_TOO_LONG.explanation)
        text, room = self._body, self._samples
        if size > _USUAL_BODY_BYTES:
            text, room = np.empty(size + PADDING, np.uint8), Samples.empty(size // _SHORTEST_FIELD)
        text.data[:size] = memoryview(body)[:size]
        text.data[size : size + PADDING] = b"\n" * PADDING
        start = len(codecs.BOM_UTF8) if size and body.startswith(codecs.BOM_UTF8) else 0

        try:
            while True:
                position, rows = self._scan(text, size, start, rules, room)
                samples = room.take(slice(rows))
                unresolved = self._tally[scanner.UNRESOLVED_ROWS]
                # Once a new series is refused, another pass drops and numbers its lines.
                if not unresolved or self._resolve(samples.series, options):
                    break
        except TooLarge:
            self._forget()
            raise

        receipt = Receipt(stored=rows, bytes_read=position)
        if options.partial or options.special_floats:
            receipt.lines_read = body.count(b"\n", 0, position)
        if self._tally[scanner.FAULTS]:
            self._explain(body, options, receipt)
        if self._tally[scanner.TEXT_ROWS]:
            is_text = samples.kinds == TEXT
            return Admitted(samples.take(~is_text), receipt, Strings(body, samples.take(is_text)))
        if room is self._samples:
            samples = Samples._make(column.copy() for column in samples)
        return Admitted(samples, receipt)

    def _scan(
        self, text: Bytes, size: int, position: int, rules: scanner.Rules, room: Samples
    ) -> tuple[int, int]:
        """Returns the position reached and the number of rows."""
        self._tally.fill(0)
        rows, known = 0, self._table.size
        while True:
            position, rows, table_full = scanner.scan(
                text, size, position, rules, self._table, self._links,
                room, rows, self._tally, self._faults,
            )  # fmt: skip
            if not table_full:
                break
            # A series has up to two tokens: its line's and its field's.
            check_count((self._table.size - known) // 2, limits.NEW_SERIES, "new series")
            self._grow()
        if rows > limits.TEXTS:
            check_count(rows, limits.SAMPLES, "samples")
            check_count(self._tally[scanner.TEXT_ROWS], limits.TEXTS, "string fields")
        return position, rows

    def _rules(self, options: LineOptions, now_ns: int, oldest_ns: int) -> scanner.Rules:
        unit_ns = PRECISIONS.get(options.precision or "ns")
        if unit_ns is None:
            raise BadInput(f"unknown precision {options.precision!r}; use ns, us, ms, s, m or h")
        if len(options.db) > limits.KEY_BYTES:
            raise BadInput(f"db: {Cause.NAME_TOO_LONG.explanation}")
        if self._table.size + len(self._scopes) > 2 * self._resolved + _SPARE_TOKENS:
            self._forget()  # most of the table is the debris of refused lines
        elif self._of_jobs > REMEMBERED_JOB_SERIES:
            self._forget()
        sender = options.db, options.host, options.rename
        scope = self._scopes.setdefault(sender, -1 - len(self._scopes))
        explicit_ns = unit_ns == 1 and bool(options.precision)
        return scanner.Rules(
            scope, unit_ns, int(explicit_ns), now_ns, oldest_ns,
            int(options.special_floats), int(options.partial),
        )  # fmt: skip

    def _forget(self) -> None:
        self._table = Interner.empty()
        self._table.used[0] = 1
        self._links = np.zeros((len(self._table.scopes), 2), np.int32)
        self._scopes: dict[Hashable, int] = {}
        self._resolved = self._of_jobs = 0

    def _grow(self) -> None:
        self._table = self._table.with_room(1, scanner.TOKEN_BYTES + 1)
        self._links = grown(self._links, len(self._table.scopes))

    def _resolve(self, series: Ids, options: LineOptions) -> bool:
        """Register the new series and fill them in. False if any was refused."""
        rows = series < 0
        tokens = -series[rows]
        fields = np.unique(tokens).astype(np.int64)
        check_count(len(fields), limits.NEW_SERIES, "new series")
        spelt = int(key_bytes(self._table, fields).sum()) + len(fields) * len(options.db)
        check_count(spelt, limits.NEW_KEY_BYTES, "bytes in the names and labels of new series")
        for first in range(0, len(fields), _AT_ONCE):
            some = fields[first : first + _AT_ONCE]
            keys, faults = field_keys(self._table, some, options.db)
            keys = options.rename(keys) if options.rename else keys
            found = np.where(faults, -faults, self._register(keys, options.host))
            self._links[some, scanner.SERIES] = found + (found >= 0)
            self._resolved += int(np.count_nonzero(found >= 0))
            self._of_jobs += count_of_jobs(found)
        series[rows] = filled = self._links[tokens, scanner.SERIES] - 1
        return bool((filled >= 0).all())

    def _explain(self, body: bytes, options: LineOptions, receipt: Receipt) -> None:
        counts = self._tally.tolist()
        receipt.refused = {cause.label: counts[cause] for cause in Cause if counts[cause]}
        number, counted = 1, 0
        for code, start, position in self._faults[: counts[scanner.FAULTS]].tolist():
            number, counted = number + body.count(b"\n", counted, start), start
            cause = Cause(code)
            message = cause.explanation
            if cause is Cause.WRONG_PRECISION:
                message += _precision_advice(body[position : position + 40], options)
            line = body[start : start + 120].partition(b"\n")[0].decode(errors="replace")
            receipt.refusals.append(Refusal(cause.label, f"{message}: {line!r}", number))


def fitting_precision(stamp: bytes) -> str | None:
    """The precision in which these digits are a date in this century."""
    fitting_ns = scanner.plain_unit_ns(min(int(stamp), LATEST))
    return next((name for name, unit_ns in PRECISIONS.items() if unit_ns == fitting_ns), None)


def _precision_advice(stamp: bytes, options: LineOptions) -> str:
    fitting = fitting_precision(stamp.split()[0])
    advice = f"; precision={fitting} would fit" if fitting else ""
    return f" (read as {options.precision or 'ns'}{advice})"
