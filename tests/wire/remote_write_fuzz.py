"""Random and damaged requests through the decoder and its twin.

NUMBA_BOUNDSCHECK=1 python -m tests.wire.remote_write_fuzz SEED ROUNDS
"""

import collections
import itertools
import json
import random
import sys

import numpy as np

from rackloop.collectors.wire import remote_write
from rackloop.core.causes import Cause
from rackloop.core.errors import BadInput
from tests.wire import remote_write_twin as twin

NOW = 1_800_000_000 * 10**9
WORDS = [b"", b"a", b"ab", b"host", b"__name__", b"__name_", b"\xff", b"a\0b", "é".encode() * 70]
TIMES = [0, -1, NOW // 10**6, 2**63 - 1, -(2**63), 2**63 // 10**6 + 1, -(2**63) // 10**6]
NOISE = [b"\0", b"\x0a", b"\x12", b"\x12\0", b"\x80", b"\xff" * 9 + b"\1", b"\xff" * 11, b"\x78\1"]


class Decoding:
    """The decoder, on a catalogue that takes any key."""

    def __init__(self):
        self.keys = []
        self.decoder = remote_write.RemoteWriteDecoder(self._register)

    def _register(self, keys, _host):
        spans = itertools.pairwise(keys.offsets)
        self.keys += [keys.text[start:end].tobytes() for start, end in spans]
        return np.arange(len(self.keys) - keys.size, len(self.keys), dtype=np.int32)

    def rows(self, version, *bodies):
        samples = self.decoder.decode([*map(twin.pack, bodies)], version, "", NOW, 0).samples
        if samples.size:
            self.decoder.key_of(samples.size - 1)
        return sorted(map(self._row, *(column.tolist() for column in samples[:3])))

    def _row(self, series, time_ns, bits):
        name = self.keys[series] if series >= 0 else b"!" + Cause(-series).label.encode()
        return (name, 0, 0) if series == -Cause.NATIVE_HISTOGRAM else (name, time_ns, bits)


def some_series(draw):
    labels = [draw.choices(WORDS, k=2) for _ in range(draw.choice([0, 1, 2, 3, 5]))]
    labels.insert(draw.randint(0, len(labels)), (b"__name__", draw.choice(WORDS)))
    if draw.random() < 0.01:
        labels = [("__name__", "wide"), *((f"l{n}", "x") for n in range(draw.randint(63, 66)))]
    samples = [
        (draw.choice(TIMES), draw.choice([0, draw.getrandbits(64) - 2**63]))
        for _ in range(draw.choice([0, 1, 1, 1, 3]))
    ]
    return twin.series(labels, *samples, histograms=[1] * (draw.random() < 0.1))


def damaged(body, draw):
    body = bytearray(body)
    for _ in range(draw.choice([1, 1, 2, 4])):
        at = draw.randrange(len(body) + 1)
        match draw.randrange(5):
            case 0:
                del body[at:]
            case 1:
                body[at : at + draw.randrange(3)] = draw.choice(NOISE)
            case 2:
                noise = draw.choice(NOISE)
                body[at : at + len(noise)] = noise
            case _:
                body[at : at + 1] = draw.randbytes(1)
    return bytes(body)


def fuzz(seed, rounds):
    draw, decoding, tally = random.Random(seed), Decoding(), collections.Counter()
    known = [some_series(draw) for _ in range(200)]
    for _ in range(rounds):
        version, first = draw.choice([1, 2]), draw.randrange(len(known))
        about = {draw.choice(WORDS): (draw.choice(twin.TYPES), *draw.choices(WORDS, k=2))}
        body = twin.request(version, known[first : first + draw.randrange(6)], about)
        expected = twin.Reading(version, body).rows
        assert decoding.rows(version, body) == expected, body
        tally["rows"] += len(expected)

        body = damaged(body, draw)
        reading = twin.Reading(version, body)
        # Room that just fits, so that a bounds check sees any step outside it.
        remote_write._USUAL_BYTES = -1 if version == 1 else 4 << 20
        try:
            rows = decoding.rows(version, body)
        except BadInput:
            tally["refused"] += 1
            assert reading.rows is None or reading.odd, body
        else:
            tally["taken"] += 1
            assert rows == reading.rows, body
    return tally


if __name__ == "__main__":
    print(json.dumps(fuzz(*map(int, sys.argv[1:]))))
