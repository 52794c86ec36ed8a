"""The compiled pass over a line-protocol body.

The text before a line's fields is interned as one token, and each field's name as a token within
its scope. Senders repeat themselves, so the field that followed last time is tried first, and
its line: that saves the scan and the hash. What is inside a token is checked once, in `line_keys`.
"""

from typing import NamedTuple

from rackloop.collectors.wire.numbers import (
    INFINITY_BITS,
    SIGN_BIT,
    fits_signed,
    fits_unsigned,
    read_digits,
    read_float,
)
from rackloop.core.arrays import Bytes, Ids, Ints
from rackloop.core.causes import Cause
from rackloop.core.clock import EARLIEST, SECOND
from rackloop.core.interner import ABSENT, Interner, intern, stands_at
from rackloop.core.jit import inlined, kernel
from rackloop.core.keys import is_utf8
from rackloop.core.limits import FUTURE_NS, KEY_BYTES, LINE_BYTES, SAMPLES
from rackloop.core.receipt import LISTED_REFUSALS
from rackloop.core.samples import Samples
from rackloop.core.series import FLOAT, INT, TEXT, UINT
from rackloop.core.words import load_word, minus

WRAPAROUND = False

# Columns of `links`, one row a token. Token 0 is a dummy that no guess matches.
NEXT, SERIES = 0, 1
# The SERIES column holds the series plus one, minus the Cause of its refusal, or this.
UNRESOLVED = 0

# Elements of `tally`, after one count for each Cause.
FAULTS = 0
UNRESOLVED_ROWS = len(Cause) + 1
TEXT_ROWS = UNRESOLVED_ROWS + 1
TALLY_SIZE = TEXT_ROWS + 1

TOKEN_BYTES = 2 * KEY_BYTES  # escapes can double a key

# Epoch numbers that are plainly dates in seconds: the years 2000 to 2099.
FIRST_PLAIN_SECOND, LAST_PLAIN_SECOND = 946_684_800, 4_102_444_800

_SPACE, _COMMA, _EQUALS, _QUOTE, _BACKSLASH, _HASH, _MINUS = b' ,="\\#-'
_NEWLINE, _RETURN, _TAB, _LOWER_I, _LOWER_U = b"\n\r\tiu"
_TABLE_FULL = -1
_NAN_BITS = 0x7FF8000000000000
_NO_TOKEN = -2

# Spelling as a word, its length, kind and bits. Booleans come first, then the special floats.
_BOOLEANS = 10
_WORDS = tuple(
    (int.from_bytes(spelling, "little"), len(spelling), kind, bits)
    for spellings, kind, bits in (
        (b"true t True T TRUE", INT, 1),
        (b"false f False F FALSE", INT, 0),
        (b"NaN", FLOAT, _NAN_BITS),
        (b"+Inf", FLOAT, INFINITY_BITS),
        (b"-Inf", FLOAT, INFINITY_BITS | SIGN_BIT),
    )
    for spelling in spellings.split()
)


class Rules(NamedTuple):
    """All integers, which numba takes in fastest."""

    scope: int  # of line tokens: negative, one for each db and host
    unit_ns: int
    may_write_1970: int
    now_ns: int
    oldest_ns: int
    special_floats: int
    partial: int


@inlined
def _ends_value(byte: int) -> bool:
    return byte == _COMMA or byte == _SPACE or byte == _NEWLINE or byte == _RETURN


@inlined
def _skip_spaces(body: Bytes, position: int) -> int:
    while body[position] == _SPACE:
        position += 1
    return position


@kernel
def _look_up(table: Interner, scope: int, body: Bytes, start: int) -> tuple[int, int]:
    """Intern a line's or a field's name with the separator after it. Returns token and length."""
    separator = _SPACE if scope < 0 else _EQUALS
    end = start
    while body[end] != _NEWLINE:
        byte = body[end]
        stops = byte == separator or (scope >= 0 and _ends_value(byte))
        if stops and (end == start or body[end - 1] != _BACKSLASH):
            break
        end += 1
    if body[end] != separator or end == start or end - start > TOKEN_BYTES:
        return _NO_TOKEN, end - start
    return intern(table, scope, body, start, end + 1, True), end + 1 - start


@kernel
def _string_end(body: Bytes, size: int, start: int) -> int:
    """The closing quote of the string whose text begins at `start`, or where the search ended."""
    end, limit = start, min(size, start + LINE_BYTES)
    while end < limit and body[end] != _QUOTE:
        end += 2 if body[end] == _BACKSLASH else 1
    return min(end, limit)


@kernel
def _read_other(body: Bytes, size: int, start: int, words: int) -> tuple[int, int, int, int]:
    """`_read_value` for strings and for the first `words` of _WORDS."""
    if body[start] == _QUOTE:
        end = _string_end(body, size, start + 1)
        if end > start + LINE_BYTES:
            return Cause.LINE_TOO_LONG.value, TEXT, 0, end
        if end == size or not _ends_value(body[end + 1]):
            return Cause.UNCLOSED_STRING.value, TEXT, 0, end
        cause = 0 if is_utf8(body, start, end) else Cause.BAD_TEXT.value
        return cause, TEXT, (start + 1) << 32 | end, end + 1
    for number in range(words):
        word, length, kind, bits = _WORDS[number]
        same = load_word(body, start) & ~(-1 << 8 * length) == word
        if same and _ends_value(body[start + length]):
            return 0, kind, bits, start + length
    return Cause.BAD_VALUE.value, FLOAT, 0, start


@inlined
def _read_value(body: Bytes, size: int, start: int, rules: Rules) -> tuple[int, int, int, int]:
    """Returns the Cause of a fault or 0, the value's kind, its bits and its end."""
    negative = body[start] == _MINUS
    first = start + negative
    bits, end = read_digits(body, first, 0)
    if end > first and body[end] == _LOWER_I:
        kind, fits = INT, fits_signed(body, first, end, bits, negative)
        bits, end = minus(0, bits) if negative else bits, end + 1
    elif end > first and body[end] == _LOWER_U:
        kind, fits = UINT, not negative and fits_unsigned(body, first, end, bits)
        end += 1
    else:
        bits, end = read_float(body, first, bits, end)
        if end == first:
            words = len(_WORDS) if rules.special_floats else _BOOLEANS
            return _read_other(body, size, start, words)
        kind, fits = FLOAT, bits != INFINITY_BITS
        bits |= SIGN_BIT if negative else 0
    if not _ends_value(body[end]):
        return Cause.BAD_VALUE.value, kind, bits, end
    return 0 if fits else Cause.VALUE_OUT_OF_RANGE.value, kind, bits, end


@kernel
def plain_unit_ns(stamp: int) -> int:
    """The unit in which a timestamp is a date in this century, or 0 if there is none."""
    for unit_ns in (SECOND, 1_000_000, 1000, 1):
        if FIRST_PLAIN_SECOND <= stamp // (SECOND // unit_ns) < LAST_PLAIN_SECOND:
            return unit_ns
    return 0


@kernel
def _time_fault(stamp: int, rules: Rules) -> int:
    ahead = stamp > (rules.now_ns + FUTURE_NS) // rules.unit_ns
    fitting_ns = plain_unit_ns(stamp)
    if fitting_ns and fitting_ns != rules.unit_ns and (ahead or not rules.may_write_1970):
        return Cause.WRONG_PRECISION.value
    if ahead:
        return Cause.IN_THE_FUTURE.value
    if stamp < -(-EARLIEST // rules.unit_ns):
        return Cause.TIME_OUT_OF_RANGE.value
    return Cause.PAST_RETENTION.value if stamp * rules.unit_ns < rules.oldest_ns else 0


@inlined
def _read_time(
    body: Bytes, start: int, rules: Rules, surely_right: tuple[int, int]
) -> tuple[int, int, int]:
    """Read what follows the fields. Returns a Cause or 0, the time, and the line's end."""
    cause, time_ns, end = 0, rules.now_ns, start
    if body[start] != _NEWLINE and body[start] != _RETURN:
        negative = body[start] == _MINUS
        first = start + negative
        stamp, end = read_digits(body, first, 0)
        if end == first or not fits_signed(body, first, end, stamp, negative):
            return Cause.BAD_TIMESTAMP.value, 0, end
        stamp = minus(0, stamp) if negative else stamp
        if not surely_right[0] <= stamp <= surely_right[1]:
            cause = _time_fault(stamp, rules)
        time_ns = 0 if cause else stamp * rules.unit_ns
        end = _skip_spaces(body, end)
    end += body[end] == _RETURN
    return cause if body[end] == _NEWLINE else Cause.BAD_TIMESTAMP.value, time_ns, end


@inlined
def _repeats(body: Bytes, start: int, earlier: int, length: int) -> bool:
    """Whether the `length` bytes at `earlier`, 8 to 24 of them, stand at `start` too."""
    middle, last = (length - 8) >> 1, length - 8
    differing = load_word(body, start) ^ load_word(body, earlier)
    differing |= load_word(body, start + middle) ^ load_word(body, earlier + middle)
    return not differing | load_word(body, start + last) ^ load_word(body, earlier + last)


@inlined
def _read_fields(
    body: Bytes, size: int, start: int, rules: Rules, table: Interner, links: Ids,
    line: int, previous: int, samples: Samples, row: int, tally: Ints,
) -> tuple[int, int, int, int]:  # fmt: skip
    """Returns a Cause, _TABLE_FULL or 0; the position; the next free row; and the last field."""
    position = start
    while True:
        field = links[previous, NEXT]
        length = stands_at(table, field, line, body, position)
        if not length:
            field, length = _look_up(table, line, body, position)
            if field == ABSENT:
                return _TABLE_FULL, position, row, previous
            if field == _NO_TOKEN:
                cause = Cause.NAME_TOO_LONG.value if length > TOKEN_BYTES else Cause.BAD_FIELD.value
                return cause, start, row, previous
            links[previous, NEXT] = field
        cause, kind, bits, position = _read_value(body, size, position + length, rules)
        series = links[field, SERIES]
        if cause or series < 0:
            return cause or -series, position, row, field
        if position - start > LINE_BYTES:
            return Cause.LINE_TOO_LONG.value, position, row, field
        if series == UNRESOLVED:
            tally[UNRESOLVED_ROWS] += 1
        if kind == TEXT:
            tally[TEXT_ROWS] += 1
        samples.series[row] = -field if series == UNRESOLVED else series - 1
        samples.bits[row], samples.kinds[row] = bits, kind
        row += 1
        if body[position] != _COMMA:
            return 0, position, row, field
        position, previous = position + 1, field


@kernel
def _refused_line_end(body: Bytes, size: int, position: int) -> int:
    """Steps over whole strings, so that text inside one is never taken for a line."""
    while body[position] != _NEWLINE:
        if body[position] == _EQUALS and body[position + 1] == _QUOTE:
            end = _string_end(body, size, position + 2)
            closed = body[end] == _QUOTE and _ends_value(body[end + 1])
            position = end if closed else position
        position += 1
    return position


@kernel
def scan(
    body: Bytes, size: int, start: int, rules: Rules, table: Interner, links: Ids,
    samples: Samples, row: int, tally: Ints, faults: Ints,
) -> tuple[int, int, bool]:  # fmt: skip
    """Parse from `start` into `samples` from `row` on. Newlines must follow `size`.

    A sample of an unresolved series gets minus its field token, and a string field is a
    TEXT row whose bits are its start << 32 | its end. The first refused lines go to
    `faults` as (cause, start of the line, position). Returns the position and the row reached,
    and whether the scan stopped because the table is full. Past SAMPLES rows it gives up.
    """
    earliest_plain = max(FIRST_PLAIN_SECOND * SECOND, rules.oldest_ns)
    surely_right = earliest_plain // rules.unit_ns + 1, rules.now_ns // rules.unit_ns
    previous = 0
    stamp = stamp_length = stamp_ns = 0  # what followed the fields of the last sound line
    while start < size and row <= SAMPLES:
        line = table.scopes[links[previous, NEXT]]
        length = stands_at(table, line, rules.scope, body, start)
        if not length:
            start = position = _skip_spaces(body, start)
            while body[position] == _RETURN or body[position] == _TAB or body[position] == _SPACE:
                position += 1
            if body[position] == _NEWLINE or body[position] == _HASH:
                while body[position] != _NEWLINE:
                    position += 1
                start = position + 1
                continue
            line, length = _look_up(table, rules.scope, body, start)
            if line == ABSENT:
                return start, row, True
        position, end_row = _skip_spaces(body, start + length), row
        if line == _NO_TOKEN or body[position] == _NEWLINE:
            cause = Cause.NAME_TOO_LONG.value if length > TOKEN_BYTES else Cause.NO_FIELDS.value
        else:
            cause, position, end_row, previous = _read_fields(
                body, size, position, rules, table, links, line, previous, samples, row, tally
            )
        if cause == _TABLE_FULL or (rules.partial and position >= size):
            return start, row, cause == _TABLE_FULL
        time_ns, end = 0, position
        if not cause and stamp_length and _repeats(body, position, stamp, stamp_length):
            time_ns, end = stamp_ns, position + stamp_length - 1
        elif not cause:
            stamp, position = position, _skip_spaces(body, position)
            cause, time_ns, end = _read_time(body, position, rules, surely_right)
            stamp_ns, length = time_ns, end + 1 - stamp
            stamp_length = length if not cause and 8 <= length <= 24 else 0
        if end - start > LINE_BYTES:
            cause = Cause.LINE_TOO_LONG.value
        if cause:
            end = _refused_line_end(body, size, start)
            if tally[FAULTS] < LISTED_REFUSALS:
                fault = faults[tally[FAULTS]]
                fault[0], fault[1], fault[2] = cause, start, position
            tally[FAULTS] += 1
            tally[cause] += 1
        else:
            while row < end_row:
                samples.times[row] = time_ns
                row += 1
        start = end + 1
    return size, row, False
