"""The parser on a real catalogue, with its output as plain rows."""

import struct

import pytest

from rackloop.collectors.wire.line_protocol import LineOptions, LineParser
from rackloop.core.clock import EARLIEST
from rackloop.core.series import FLOAT, INT
from rackloop.storage.backends.sqlite import SqliteBackend
from rackloop.storage.catalogue import Catalogue

NOW = 1_800_000_000 * 10**9


class Parsing:
    def __init__(self, catalogue):
        self.catalogue = catalogue
        self.parser = LineParser(catalogue.register)

    def __call__(self, body, oldest_ns=EARLIEST, **options):
        """[(labels, time, type, value)], numbers before text. The receipt is kept."""
        body = body.encode() if isinstance(body, str) else body
        samples, self.receipt, events = self.parser.parse(
            body, LineOptions(**options), NOW, oldest_ns
        )
        labels = self.catalogue.labels(samples.series).rows()
        values = map(typed, samples.kinds.tolist(), samples.bits.tolist())
        rows = zip(labels, samples.times.tolist(), values, strict=True)
        return [(row, time, *value) for row, time, value in rows] + [
            (self.catalogue.labels([series]).rows()[0], time, "text", text)
            for series, time, text in events
        ]

    @property
    def refusals(self):
        return [(refusal.line, refusal.cause) for refusal in self.receipt.refusals]


def typed(kind, bits):
    if kind == FLOAT:
        return "float", struct.unpack("<d", struct.pack("<q", bits))[0].hex()
    return ("int", bits) if kind == INT else ("uint", bits % 2**64)


def numbers_first(rows):
    return sorted(rows, key=lambda row: row[2] == "text")


@pytest.fixture
def new_parsing(tmp_path):
    backends = []

    def new(max_series=10**6):
        backends.append(SqliteBackend(tmp_path / str(len(backends))))
        return Parsing(Catalogue(backends[-1], max_series))

    yield new
    for backend in backends:
        backend.close()


@pytest.fixture
def parse(new_parsing):
    return new_parsing()
