"""The compiled pass over a remote-write 1.0 request.

The bytes of a series' labels are interned as one token. Senders repeat their order, so the token
that followed last time is tried first. What is inside one is checked once, in `remote_write_keys`.
"""

from rackloop.collectors.wire.remote_write_fields import (
    GARBLED,
    HISTOGRAM,
    HISTOGRAM_TIME,
    LABEL,
    METADATA,
    SAMPLE,
    SAMPLE_TIME,
    SAMPLE_VALUE,
    SERIES,
    SERIES_2,
    misfits,
    read_field,
)
from rackloop.core.arrays import Bytes, Ids, Ints
from rackloop.core.clock import EARLIEST, LATEST, MILLISECOND
from rackloop.core.interner import ABSENT, Interner, intern, stands_at
from rackloop.core.jit import inlined, kernel
from rackloop.core.limits import SAMPLES

WRAPAROUND = False

# Columns of `links`, one row a token. Token 0 is a dummy that no guess matches.
NEXT, SERIES_ID = 0, 1
# The SERIES_ID column holds the series plus one, minus the Cause of its refusal, or this.
UNRESOLVED = 0

# Why a scan ended. A positive number asks for that many more bytes in the table.
DONE, MALFORMED = 0, -1

_LATEST_MS = LATEST // MILLISECOND


@inlined
def _read_sample(text: Bytes, position: int, end: int, is_histogram: bool) -> tuple[bool, int, int]:
    """Whether it is well formed, its bits, and its time. One beyond int64 stays out of range."""
    bits = time_ms = 0
    while position < end:
        tag, value, position = read_field(text, position, end)
        if is_histogram:
            time_ms = value if tag == HISTOGRAM_TIME else time_ms
        elif tag == SAMPLE_VALUE:
            bits = value
        elif tag == SAMPLE_TIME:
            time_ms = value
        elif misfits(tag, (SAMPLE_VALUE, SAMPLE_TIME)):
            return False, 0, 0
    if time_ms < -_LATEST_MS:
        return True, bits, EARLIEST - 1
    return True, bits, min(time_ms, _LATEST_MS) * MILLISECOND


@inlined
def _read_series(
    text: Bytes, start: int, end: int, scope: int, table: Interner, guess: int,
    tokens: Ids, times: Ints, bits: Ints, first_row: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Returns DONE or why not, the token of the labels, and the next free row."""
    guessed = stands_at(table, guess, scope, text, start)
    guessed = guessed if start + guessed <= end else 0
    first, last = start, start + guessed  # from the first label to the end of the last
    position, row = last, first_row
    while position < end and row <= SAMPLES:
        tag, contents, after = read_field(text, position, end)
        if tag == LABEL:
            if row > first_row and last > first:
                guessed = -1  # with samples among its labels, a token must never be a guess
            first, last = first if last > first else position, after
        elif tag == SAMPLE or tag == HISTOGRAM:
            fine, bits[row], times[row] = _read_sample(text, contents, after, tag == HISTOGRAM)
            if not fine:
                return MALFORMED, 0, first_row
            tokens[row] = -1 if tag == HISTOGRAM else 1
            row += 1
        elif misfits(tag, (LABEL, SAMPLE, HISTOGRAM)):
            return MALFORMED, 0, first_row
        position = after
    if row == first_row:
        return DONE, 0, row
    token = guess
    if not guessed or last - first != guessed:
        token = intern(table, scope, text, first, last, True)
        if token == ABSENT:
            return last - first + 1, 0, first_row
    for each in range(first_row, row):
        tokens[each] *= token
    return DONE, token if guessed >= 0 else 0, row


@kernel
def scan(
    text: Bytes, position: int, size: int, scope: int, table: Interner, links: Ids,
    tokens: Ids, times: Ints, bits: Ints, row: int,
) -> tuple[int, int, int, bool]:  # fmt: skip
    """Read the series from `position` on into the columns from `row` on.

    A native histogram gets minus its token. Returns DONE or why not, the position and the row
    reached, and whether there was metadata. Past SAMPLES rows it gives up.
    """
    previous, described = 0, False
    while position < size and row <= SAMPLES:
        tag, contents, after = read_field(text, position, size)
        if tag == SERIES:
            outcome, token, row = _read_series(
                text, contents, after, scope, table, links[previous, NEXT], tokens, times, bits, row
            )
            if outcome != DONE:
                return outcome, position, row, described
            links[previous, NEXT] = previous = token
        elif tag == METADATA:
            described = True
        elif misfits(tag, (SERIES, METADATA, SERIES_2)):
            return MALFORMED, position, row, described
        position = after
    return DONE, position, row, described


@kernel
def are_whole(text: Bytes, ends: Ints) -> bool:
    """Whether no field runs on from one of the requests that end there into the next."""
    position = 0
    for end in ends:
        while position < end:
            tag, _, position = read_field(text, position, end)
            if tag == GARBLED:
                return False
    return True


@kernel
def fill_series(
    links: Ids, tokens: Ids, times: Ints, oldest_ns: int, newest_ns: int, series: Ids
) -> bool:
    """False if any row needs a closer look: its series is new or refused, or its time is."""
    for row in range(len(series)):
        series[row] = links[max(tokens[row], 0), SERIES_ID] - 1
        if series[row] < 0 or not oldest_ns <= times[row] <= newest_ns:
            return False
    return True
