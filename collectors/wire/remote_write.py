"""Prometheus remote write, decoded straight into sample columns."""

import itertools
from typing import NamedTuple

import cramjam
import numpy as np

from rackloop.collectors.wire import remote_write_2, remote_write_keys
from rackloop.collectors.wire import remote_write_scanner as scanner
from rackloop.collectors.wire.counting import check_count
from rackloop.collectors.wire.line_protocol import Register
from rackloop.collectors.wire.remote_write_metadata import Descriptions
from rackloop.core.arrays import Bytes, Ids, grown
from rackloop.core.batch import Batch
from rackloop.core.causes import Cause
from rackloop.core.clock import HOUR
from rackloop.core.errors import BadInput
from rackloop.core.interner import Interner
from rackloop.core.limits import BODY_BYTES, FUTURE_NS, NEW_SERIES, SAMPLES
from rackloop.core.samples import Samples
from rackloop.core.words import PADDING

_USUAL_BYTES = 4 << 20
_SHORTEST_FIELD = 2
_AT_ONCE = 8192
# The table of spellings is dropped once it is far larger than the store's series would need.
_SPARE_BYTES = 64 << 20
_BYTES_A_SERIES = 1024
_TOKEN_BYTES = 32  # beside its text
_MALFORMED = (
    "not a remote-write request of the version that Content-Type names: a field is malformed"
)


class Decoded(NamedTuple):
    samples: Samples  # a refused series is minus its Cause
    faultless: bool  # whether every series was taken and every time is in range
    metadata: Batch | None


class _Room(NamedTuple):
    """Work space for a request of up to some size. Only what is used takes memory."""

    text: Bytes
    rows: Samples  # with tokens in place of series

    @classmethod
    def of(cls, size: int) -> "_Room":
        return cls(np.empty(size + PADDING, np.uint8), Samples.empty(size // _SHORTEST_FIELD))


def unpacked_size(packed: bytes) -> int:
    """What a body claims to hold."""
    try:
        return int(cramjam.snappy.decompress_raw_len(packed))
    except cramjam.DecompressionError as error:
        raise _not_snappy(error) from None


class RemoteWriteDecoder:
    """Remembers the series of the label sets that it has met. For one thread."""

    def __init__(self, register: Register) -> None:
        self.descriptions = Descriptions()
        self._register = register
        self._room = _Room.of(_USUAL_BYTES)
        self._rewritten = np.empty(_USUAL_BYTES + PADDING, np.uint8)
        self._symbols = _symbols_for(_USUAL_BYTES)
        self._tokens = self._room.rows.series[:0]
        self._forget(0)

    def decode(
        self, bodies: list[bytes], version: int, host: str, now_ns: int, oldest_ns: int
    ) -> Decoded:
        """Bodies of version 1 as if they were one, or a single body of version 2.

        The caller checks `unpacked_size`. With `host`, metadata is skipped: it is everyone's.
        """
        self._tidy(now_ns)
        room, ends = self._unpack(bodies)
        if version == 2:
            room, ends[0] = self._rewrite(room, ends[0])
        count, described = self._scan(room, ends, self._hosts.setdefault(host, len(self._hosts)))
        tokens, times, bits, _ = room.rows
        self._tokens = tokens = tokens[:count]
        series, times = np.empty(count, np.int32), times[:count].copy()
        faultless = scanner.fill_series(
            self._links, tokens, times, oldest_ns, now_ns + FUTURE_NS, series
        )
        if not faultless:
            series = self._resolve(tokens, host)
        samples = Samples(series, times, bits[:count].copy(), np.zeros(count, np.uint8))
        if not described or host:
            return Decoded(samples, faultless, None)
        return Decoded(samples, faultless, self.descriptions.news(room.text, ends[-1], now_ns))

    def key_of(self, row: int) -> bytes:
        """The key of a row of the latest request, to name it in a refusal."""
        token = np.abs(self._tokens[row : row + 1]).astype(np.int64)
        keys, _ = remote_write_keys.token_keys(self._table, token)
        return keys.text[: keys.offsets[1]].tobytes()

    def _tidy(self, now_ns: int) -> None:
        """Forget the series that have ended, and the debris of refused ones."""
        used = self._table.text_size + _TOKEN_BYTES * self._table.size
        crowded = used > _SPARE_BYTES + _BYTES_A_SERIES * self._series_count
        if crowded or abs(now_ns - self._since_ns) > HOUR:
            self._forget(now_ns)

    def _forget(self, now_ns: int) -> None:
        self._series_count = 0
        self._table = Interner.empty()
        self._table.used[0], self._table.scopes[0] = 1, -1
        self._links = np.zeros((len(self._table.scopes), 2), np.int32)
        self._hosts: dict[str, int] = {}
        self._since_ns = now_ns

    def _unpack(self, bodies: list[bytes]) -> tuple[_Room, list[int]]:
        """One after the other. Returns where each ends."""
        ends = list(itertools.accumulate(map(unpacked_size, bodies)))
        room = self._room if ends[-1] <= _USUAL_BYTES else _Room.of(ends[-1])
        text = room.text.data
        try:
            for packed, start in zip(bodies, [0, *ends], strict=False):
                if packed:
                    cramjam.snappy.decompress_raw_into(packed, text[start:])
        except cramjam.DecompressionError as error:
            raise _not_snappy(error) from None
        return room, ends

    def _rewrite(self, room: _Room, size: int) -> tuple[_Room, int]:
        symbols = self._symbols if size <= _USUAL_BYTES else _symbols_for(size)
        rewritten = self._room._replace(text=self._rewritten)
        new_size = remote_write_2.rewrite(room.text, size, symbols, rewritten.text)
        if new_size == remote_write_2.NO_ROOM:
            rewritten = _Room.of(BODY_BYTES)
            new_size = remote_write_2.rewrite(room.text, size, symbols, rewritten.text)
        if new_size == remote_write_2.NO_ROOM:
            raise BadInput(
                f"with its symbols spelt out the request is over {BODY_BYTES >> 20} MiB; "
                "send it in parts"
            )
        if new_size == remote_write_2.MALFORMED:
            raise BadInput("not a remote-write 2.0 request: a field or a reference is malformed")
        return rewritten, new_size

    def _scan(self, room: _Room, ends: list[int], scope: int) -> tuple[int, bool]:
        """The number of rows, and whether there is metadata."""
        tokens, times, bits, _ = room.rows
        position, rows, described, known = 0, 0, False, self._table.size
        if len(ends) > 1 and not scanner.are_whole(room.text, np.array(ends)):
            raise BadInput(_MALFORMED)
        while True:
            outcome, position, rows, found = scanner.scan(
                room.text, position, ends[-1], scope, self._table, self._links,
                tokens, times, bits, rows,
            )  # fmt: skip
            described |= found
            check_count(rows, SAMPLES, "samples")
            check_count(self._table.size - known, NEW_SERIES, "new series")
            if outcome == scanner.DONE:
                return rows, described
            if outcome == scanner.MALFORMED:
                raise BadInput(_MALFORMED)
            self._table = self._table.with_room(1, outcome)
            self._links = grown(self._links, len(self._table.scopes))

    def _resolve(self, tokens: Ids, host: str) -> Ids:
        """Register the new series, and give every row its own."""
        known = self._links[:, scanner.SERIES_ID]
        is_new = (tokens > 0) & (known[np.abs(tokens)] == scanner.UNRESOLVED)
        new = np.unique(tokens[is_new]).astype(np.int64)
        check_count(len(new), NEW_SERIES, "new series")  # a refused write's are in the table
        for first in range(0, len(new), _AT_ONCE):
            some = new[first : first + _AT_ONCE]
            keys, found = remote_write_keys.token_keys(self._table, some)
            if found.min() == remote_write_keys.MALFORMED:
                raise BadInput("not a remote-write request: a label is malformed")
            whole = np.flatnonzero(found == 0)
            found = -found
            found[whole] = self._register(keys.take(whole), host)
            known[some] = found + (found >= 0)
            self._series_count += int(np.count_nonzero(found >= 0))
        series = known[np.abs(tokens)]
        return np.where(tokens < 0, -Cause.NATIVE_HISTOGRAM, series - (series > 0)).astype(np.int32)


def warm_up() -> None:
    """Compile or load the kernels, on a request with one described sample."""
    request = b'"\0"\x08__name__"\x01a*\x0a\x0a\x02\x01\x02\x12\0*\x02\x08\x01'
    decoder = RemoteWriteDecoder(lambda keys, _: np.zeros(keys.size, np.int32))
    decoder.decode([bytes(cramjam.snappy.compress_raw(request))], 2, "", 0, 0)
    decoder.decode([b"", b""], 1, "", 0, 0)


def _symbols_for(size: int) -> Ids:
    return np.empty((size // _SHORTEST_FIELD, remote_write_2.SYMBOL_COLUMNS), np.int32)


def _not_snappy(error: Exception) -> BadInput:
    return BadInput(f"the body is not in snappy's block format, nothing was stored: {error}")
