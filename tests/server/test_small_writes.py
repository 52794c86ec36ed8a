"""Writes that are parsed together fare exactly as they would alone."""

import asyncio
import itertools

import pytest

from rackloop.collectors.wire.line_protocol import LineOptions, LineParser
from rackloop.core.clock import EARLIEST
from rackloop.core.errors import TooLarge, Unavailable
from rackloop.core.series import format_series
from rackloop.server.small_writes import LineWrites
from rackloop.storage.backends.sqlite import SqliteBackend
from rackloop.storage.catalogue import Catalogue

NOW = 1_800_000_000 * 10**9
T = NOW - 10**9


class Desk:
    """Stands for the ingest thread, which takes a write up only after all have arrived."""

    def __init__(self, catalogue):
        self.catalogue, self.parser = catalogue, LineParser(catalogue.register)
        self.writes = LineWrites(self, self.parse, itertools.count(NOW).__next__)
        self.down, self.parses, self.stored = False, 0, []

    def parse(self, body, options, now_ns):
        self.parses += 1
        return self.parser.parse(body, options, now_ns, EARLIEST)

    def count_joined(self):
        pass

    def submit(self, decode):
        async def serve():
            if self.down:
                raise Unavailable("down")
            samples, receipt, events = decode()
            rows = [*zip(samples.series, samples.times, samples.bits, strict=True), *events]
            for series, time_ns, value in rows:
                labels = self.catalogue.labels([series]).rows()[0]
                self.stored.append((format_series(labels), time_ns, value))
            return receipt

        return asyncio.create_task(serve())

    def write(self, *bodies, dbs=("",)):
        async def at_once():
            options = itertools.cycle(LineOptions(db) for db in dbs)
            calls = map(self.writes.write, map(str.encode, bodies), options)
            return await asyncio.gather(*calls, return_exceptions=True)

        return asyncio.run(at_once())


@pytest.fixture
def desk(tmp_path):
    backend = SqliteBackend(tmp_path)
    yield Desk(Catalogue(backend, 10**6))
    backend.close()


def refusals(receipts):
    return [[(each.line, each.cause) for each in receipt.refusals] for receipt in receipts]


def test_a_crowd_is_parsed_a_few_times_and_in_order(desk):
    receipts = desk.write(*(f"a value={n}i {T}" for n in range(300)))
    assert refusals(receipts) == [[]] * 300
    assert (desk.stored, desk.parses) == ([("a", T, n) for n in range(300)], 2)


def test_each_keeps_its_options(desk):
    desk.write(*(f"a value={n}i {T}" for n in range(4)), dbs="xy")
    assert desk.stored == [(f'a{{db="{"xy"[n % 2]}"}}', T, n) for n in (0, 2, 1, 3)]


def test_a_refusal_goes_to_its_own_sender_and_nothing_is_stored_twice(desk):
    receipts = desk.write(f"a value=1i {T}\n", f"b value=2i {T}\nb value=x", f"c value=3i {T}")
    assert refusals(receipts) == [[], [(2, "bad_value")], []]
    assert [receipt.stored for receipt in receipts] == [1, 1, 1]
    assert desk.stored == [("a", T, 1), ("b", T, 2), ("c", T, 3)]


def test_readings_of_one_series_without_a_time_do_not_overwrite_each_other(desk):
    desk.write("a value=1i", "b value=2i")
    assert desk.parses == 1
    desk.write("c value=1i", "c value=2i")
    assert len({row[:2] for row in desk.stored}) == len(desk.stored) == 4


def test_no_body_changes_the_meaning_of_the_next(desk):
    receipts = desk.write('a text="open', f"b value=1i {T}", 'shut"', f"\ufeffc value=2i {T}")
    assert [len(each) for each in refusals(receipts)] == [1, 0, 1, 0]
    assert desk.stored == [("b", T, 1), ("c", T, 2)]


def test_an_outage_fails_all_of_them_and_no_later_one(desk):
    desk.down = True
    assert [*map(type, desk.write("a value=1i", "b value=1i"))] == [Unavailable] * 2
    desk.down = False
    desk.write(f"c value=1i {T}")
    assert desk.stored == [("c", T, 1)]


def test_a_limit_on_counts_applies_to_each_alone(desk, monkeypatch):
    monkeypatch.setattr("rackloop.core.limits.NEW_SERIES", 2)
    *small, large = desk.write(f"a value=1i {T}", f"b value=2i {T}", "c x=1,y=1,z=1")
    assert (refusals(small), type(large)) == ([[], []], TooLarge)
    assert desk.stored == [("a", T, 1), ("b", T, 2)]
