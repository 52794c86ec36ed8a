"""Values and table columns of PDUs, UPSs, cooling units and switches, over SNMP v2c or v3."""

import functools
import time

import msgspec

from rackloop.collectors.config import check_labels
from rackloop.collectors.devices.points import Point, Readout, check_points, label_text, number_in
from rackloop.collectors.devices.shared_keys import WithSharedKeys
from rackloop.collectors.devices.snmp_counters import Counters32
from rackloop.collectors.devices.snmp_login import SnmpLogin
from rackloop.collectors.devices.snmp_messages import (
    COUNTER32,
    NO_SUCH_OBJECT,
    NOTHING,
    Value,
    encode_oid,
    numbers_of,
)
from rackloop.collectors.devices.snmp_session import Rows, SnmpSession
from rackloop.collectors.source import Device, DeviceConfig, Reading, Target

SYS_UP_TIME = "1.3.6.1.2.1.1.3.0"
LOOK_UP_AGAIN_S = 600.0


class SnmpPoint(Point, frozen=True, kw_only=True):
    oid: str | None = None  # one value
    column: str | None = None  # or every row of a table
    index: tuple[str, ...] = ("index",)  # a label for each number of the index; the last for all
    # Labels, each with the column that holds its values.
    lookup: dict[str, str] = {}  # noqa: RUF012

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.oid is None) == (self.column is None):
            raise ValueError("give either oid or column")
        if self.oid and (self.lookup or self.index != ("index",)):
            raise ValueError("index and lookup are for a column")
        for oid in (self.oid or self.column or "", *self.lookup.values()):
            encode_oid(oid)
        names = [*self.labels, *self.lookup, *(self.index if self.column else ())]
        check_labels(dict.fromkeys(names, "any"))
        if len(set(names)) < len(names):
            raise ValueError("labels, index and lookup name the same label twice")


class Snmp(Device):
    class Config(DeviceConfig, SnmpLogin, metaclass=WithSharedKeys, frozen=True, kw_only=True):
        sensor: tuple[SnmpPoint, ...] = ()
        batch: int = 40  # values in one request

        def __post_init__(self) -> None:
            super().__post_init__()
            check_points(self.sensor)
            if not 1 <= self.batch <= 1000:
                raise ValueError("batch must be from 1 to 1000")

    config: Config
    remedy_for_silence = (
        "check the address and the network; a wrong community or privacy_password is met with "
        "silence too"
    )

    def __init__(self, config: Config, target: Target) -> None:
        super().__init__(config, target)
        self._last: Reading | None = None
        self._session = SnmpSession(config, target.address, config.batch)
        self._counters = Counters32()
        self._names: dict[str, dict[bytes, str]] = {}  # by the column that is looked up
        self._named_rows: list[list[bytes]] = []
        self._names_expire_s = 0.0

    async def read(self) -> Reading:
        points, readout = self.config.sensor, Readout()
        tables = await self._session.walk((p.column for p in points if p.column), readout.complain)
        oids = [point.oid for point in points if point.oid]
        values = await self._session.get(oids, readout.complain)
        groups = [values.values(), *(rows.values() for rows in tables.values())]
        uptime = None
        if any(value.tag == COUNTER32 for group in groups for value in group):
            uptime = await self._uptime_ticks()
        await self._look_up_names(tables, readout)
        self._counters.begin(uptime, time.monotonic())
        if self._counters.rebooted:
            self._names_expire_s = 0.0  # rows may have been renumbered
            await self._look_up_names(tables, readout)
        for point in points:
            if point.column:
                self._add_column(readout, point, point.column, tables[point.column])
            elif point.oid in values:
                self._add_value(readout, point, values[point.oid])
        self._last = readout.reading(self._last)
        return self._last

    async def close(self) -> None:
        self._session.close()

    async def _uptime_ticks(self) -> int | None:
        values = await self._session.get([SYS_UP_TIME], lambda *_: None)
        ticks = values.get(SYS_UP_TIME, NOTHING).said
        return ticks if isinstance(ticks, int) else None

    async def _look_up_names(self, tables: dict[str, Rows], readout: Readout) -> None:
        points = [point for point in self.config.sensor if point.lookup and point.column]
        rows = [list(tables[point.column or ""]) for point in points]
        if rows == self._named_rows and time.monotonic() < self._names_expire_s:
            return
        columns = (column for point in points for column in point.lookup.values())
        problems_before = len(readout.problems)
        walked = await self._session.walk(columns, readout.complain)
        self._names = {
            column: {index: _text(value) for index, value in found.items()}
            for column, found in walked.items()
        }
        self._named_rows = rows
        sound = len(readout.problems) == problems_before
        self._names_expire_s = time.monotonic() + LOOK_UP_AGAIN_S if sound else 0.0

    def _add_value(self, readout: Readout, point: SnmpPoint, value: Value) -> None:
        if value.tag >= NO_SUCH_OBJECT:
            remedy = "check it with snmpget; that of a single value ends in .0"
            readout.complain(f"the device has no {point.oid} for {point.name}", remedy)
        elif not readout.add(*self._said(point, b"", value)) and number_in(value.said) is None:
            readout.complain(f"{point.oid} holds no number for {point.name}", "check the OID")

    def _add_column(self, readout: Readout, point: SnmpPoint, column: str, rows: Rows) -> None:
        for index, value in rows.items():
            labels = _index_labels(point.index, index)
            if point.lookup:
                found = point.lookup.items()
                labels = labels | {label: _name(self._names[oid], index) for label, oid in found}
            readout.add(*self._said(point, index, value), labels)
        if all(number_in(value.said) is None for value in rows.values()):
            remedy = "check it with snmpwalk; give a single value as oid"
            readout.complain(f"there are no numbers under {column} for {point.name}", remedy)

    def _said(self, point: SnmpPoint, index: bytes, value: Value) -> tuple[SnmpPoint, object]:
        said = value.said
        is_counter = value.tag == COUNTER32 and said not in point.missing
        if is_counter and isinstance(said, int) and not self.is_read_once:
            total = self._counters.follow((point.oid, point.column, index), said)
            # `missing` is about the device's numbers, which a total may happen to equal.
            return msgspec.structs.replace(point, missing=()) if point.missing else point, total
        return point, said


@functools.lru_cache(4096)
def _index_labels(names: tuple[str, ...], index: bytes) -> dict[str, str]:
    numbers = [str(number) for number in numbers_of(index)]
    texts = [*numbers[: len(names) - 1], ".".join(numbers[len(names) - 1 :])]
    return dict(zip(names, texts, strict=False))


def _name(names: dict[bytes, str], index: bytes) -> str:
    """That of the row, or of the row in a parent table, whose index is the start of this one."""
    while index and index not in names:
        index = index[:-1]
    return names.get(index, "")


def _text(value: Value) -> str:
    said = value.said
    return "" if said is None else label_text(said if isinstance(said, bytes) else str(said))
