"""A BMC's sensor data records (SDR), which say what its sensors are and how to convert them."""

import functools
import math
import struct
from typing import Any

from pyghmi.ipmi import sdr
from pyghmi.ipmi.private import constants

from rackloop.collectors.devices.ipmi_session import IpmiSession, Reply
from rackloop.collectors.devices.points import Point, Readout, label_text
from rackloop.collectors.source import Problem

_STORAGE, _REPOSITORY_INFO, _RESERVE, _GET_RECORD = 0x0A, 0x20, 0x22, 0x23
_RESERVATION_LOST = 0xC5
_NOT_THERE = {0xCB, 0xCC, 0xCD, 0xD5}  # not fitted, not readable, or off with its server
_TOO_LONG = {0xCA, 0xC8, 0xC7, 0xFF}  # BMCs differ in how they say it
_HEADER, _WHOLE, _LAST = 5, 0xFF, 0xFFFF
_FULL, _COMPACT, _BMC = 1, 2, 0x20
_CUBE_ROOT = _LAST_FORMULA = 11  # past it, the conversion differs with the reading
_FAN = 4

# By pyghmi's text for the unit: ipmi_exporter's family, and the unit in its name.
_FAMILIES = {
    "°C": ("temperature", "celsius"),
    "RPM": ("fan_speed", "rpm"),
    "V": ("voltage", "volts"),
    "A": ("current", "amperes"),
    "W": ("power", "watts"),
}


class Repository:
    """A download may take a real BMC many ticks, so one that is cancelled goes on next time."""

    def __init__(self, session: IpmiSession) -> None:
        self._session = session
        self._version = b""
        self._records: dict[int, bytes] = {}
        self._next_id = 0
        self._piece, self._reservation = _WHOLE, 0

    async def records(self) -> list[bytes]:
        """Downloads them only if they have changed."""
        info = _checked(await self._session.command(_STORAGE, _REPOSITORY_INFO))
        version = info[1:3] + info[5:13]  # their number, and the times of the last changes
        if version != self._version:
            self._version, self._records, self._next_id = version, {}, 0
        while self._next_id != _LAST and any(info[1:3]):
            if self._next_id in self._records:
                raise Problem("the BMC's sensor records go in a circle", "update its firmware")
            asked = self._next_id
            self._next_id, self._records[asked] = await self._download(asked)
        return list(self._records.values())

    async def _download(self, record_id: int) -> tuple[int, bytes]:
        """The id of the next record, and this one."""
        # Asking for more than the header saves a request, but the record may be shorter.
        record, size = b"", self._piece
        while True:
            length = min(self._piece, size - len(record))
            place = struct.pack("<HHBB", self._reservation, record_id, len(record), length)
            reply = await self._session.command(_STORAGE, _GET_RECORD, place)
            if reply.code not in (0, _RESERVATION_LOST) and not record and _HEADER < size < _WHOLE:
                size = _HEADER
                continue
            if reply.code in _TOO_LONG and self._piece > _HEADER:
                self._piece = max(_HEADER, min(32, self._piece // 2))
            elif reply.code != _RESERVATION_LOST:
                data = _checked(reply)
                record += data[2:]
                if len(data) <= 2 or len(record) < _HEADER:
                    raise self._session.address.garbled("IPMI 2.0")
                size = _HEADER + record[4]
                if len(record) >= size:
                    return int.from_bytes(data[:2], "little"), record[:size]
                if self._piece != _WHOLE:
                    continue
                self._piece = 32  # it has cut the record short without a word
            # A repeat would cancel the reservation that a slow reply then brings.
            reserved = _checked(await self._session.command(_STORAGE, _RESERVE, resend=False))
            self._reservation = int.from_bytes(reserved[:2], "little")
            record, size = b"", self._piece


def _checked(reply: Reply) -> bytes:
    if reply.code:
        remedy = "try a higher privilege, and compare with `ipmitool sdr`"
        raise Problem(f"the BMC does not list its sensors: {reply.error}", remedy)
    return reply.data


class _Entry(sdr.SDREntry):  # type: ignore[misc]
    def tlv_decode(self, form: int, data: bytes) -> str:
        """pyghmi's never returns from a packed name, and fails on Latin-1."""
        data = data[: form & 0x1F]
        if form >> 6 == 2:
            bits = int.from_bytes(data, "little")
            return "".join(chr(0x20 + (bits >> at & 0x3F)) for at in range(0, len(data) * 8 - 5, 6))
        return data.partition(b"\0")[0].decode("latin-1")

    def decode_value(self, connection: None, raw: float) -> float:
        """pyghmi's cube root of a negative number is complex."""
        if self.linearization == _CUBE_ROOT:
            return math.cbrt((raw * self.m + self.b) * 10**self.resultexponent)
        return float(super().decode_value(connection, raw))


class IpmiSensor:
    def __init__(self, record: bytes) -> None:
        self._entry: Any = _Entry(record, constants)
        self._entry.tolerance = -1  # makes pyghmi convert the reading, not its error bounds
        self.number, self.lun = self._entry.sensor_number, self._entry.sensor_lun
        self.name = label_text(self._entry.sensor_name)
        labels = {"id": str(int.from_bytes(record[:2], "little")), "name": self.name}
        units, scale = self._entry.unit_suffix.strip(), 1.0
        if units == "%" and self._entry.sensor_type_number == _FAN:
            family, unit, scale = "fan_speed", "ratio", 0.01
        elif units in _FAMILIES:
            family, unit = _FAMILIES[units]
        else:
            family, unit = "sensor", "value"
            labels["type"] = self._entry.sensor_type
        self._value = Point(name=f"ipmi_{family}_{unit}", labels=labels, scale=scale)
        self._state = Point(name=f"ipmi_{family}_state", labels=labels)

    def add(self, readout: Readout, reply: Reply) -> None:
        if reply.code in _NOT_THERE:
            return
        if reply.code:
            readout.complain(f"sensor {self.name} cannot be read: {reply.error}")
            return
        if (self._entry.linearization or 0) > _LAST_FORMULA:
            readout.complain(f"sensor {self.name} is non-linear, which is not supported")
            return
        if len(reply.data) < 2:
            readout.complain(f"the reading of sensor {self.name} is garbled")
            return
        try:
            reading = self._entry.decode_sensor_reading(None, reply.data.ljust(3, b"\0"))
        except (ArithmeticError, ValueError):
            return  # outside its formula's range, as for 1/x of a fan that stands still
        if reading.unavailable:
            return
        if reading.value is not None:
            readout.add(self._value, float(f"{reading.value:.12g}"))  # without binary noise
        if len(reply.data) > 2:
            readout.add(self._state, min(reading.health, 2))


@functools.lru_cache(8192)  # servers of one model have the same records
def sensor_of(record: bytes) -> IpmiSensor | None:
    """None for other records, and for sensors of other controllers. Raises if it is malformed."""
    return IpmiSensor(record) if record[3] in (_FULL, _COMPACT) and record[5] == _BMC else None
