"""The sensors and the DCMI power of a server's BMC, under ipmi_exporter's names."""

import asyncio
import time

from rackloop.collectors.devices.ipmi_records import IpmiSensor, Repository, sensor_of
from rackloop.collectors.devices.ipmi_session import SILENCE, IpmiLogin, IpmiSession
from rackloop.collectors.devices.points import Point, Readout
from rackloop.collectors.source import Device, Problem, Reading, Target

LIST_AGAIN_S = 600.0
_LISTING_SHARE = 0.9  # of the timeout, which leaves time to say what took so long

_SENSORS, _GET_READING = 0x04, 0x2D
_DCMI, _GET_POWER, _SYSTEM_POWER = 0x2C, 0x02, b"\xdc\x01\x00\x00"
_POWER_STATE_AT, _MEASURING = 17, 0x40
# Boards that cannot measure say 0, while the BMC alone draws more.
_POWER = Point(name="ipmi_dcmi_power_consumption_watts", missing=(0,))


class Ipmi(Device):
    class Config(IpmiLogin, frozen=True, kw_only=True):
        dcmi: bool = True  # turn it off for a BMC that meets the DCMI request with silence
        sensors: tuple[str, ...] | None = None  # their names; by default all

    config: Config
    remedy_for_silence = SILENCE

    def __init__(self, config: Config, target: Target) -> None:
        super().__init__(config, target)
        self._last: Reading | None = None
        self._session = IpmiSession(config, target)
        self._repository = Repository(self._session)
        self._sensors: list[IpmiSensor] = []
        self._listing = Readout()  # for its problems
        self._list_again_s = 0.0

    async def read(self) -> Reading:
        began_s = time.monotonic()
        try:
            return await self._read(began_s)
        except BaseException:
            # A slow BMC keeps its session. A silent one may have restarted and forgotten it.
            if self._session.heard_s < began_s:
                self._session.log_out()
                self._list_again_s = 0.0
            raise

    async def close(self) -> None:
        await self._session.close()

    async def _read(self, began_s: float) -> Reading:
        await self._session.open()
        if self.config.sensors != () and time.monotonic() >= self._list_again_s:
            self._choose(await self._records(began_s))
            self._list_again_s = time.monotonic() + LIST_AGAIN_S
        readout = Readout()
        readout.problems += self._listing.problems
        if self.config.dcmi:
            code, data = await self._session.command(_DCMI, _GET_POWER, _SYSTEM_POWER)
            is_dcmi = not code and len(data) > _POWER_STATE_AT and data[0] == _SYSTEM_POWER[0]
            if is_dcmi and data[_POWER_STATE_AT] & _MEASURING:
                readout.add(_POWER, int.from_bytes(data[1:3], "little"))
        for sensor in self._sensors:
            number = bytes((sensor.number,))
            reply = await self._session.command(_SENSORS, _GET_READING, number, sensor.lun)
            sensor.add(readout, reply)
        if not self._sensors and readout.is_empty:
            readout.complain("the BMC has neither sensors nor DCMI power", "try Redfish instead")
        self._last = readout.reading(self._last)
        return self._last

    async def _records(self, began_s: float) -> list[bytes]:
        listing_s = time.monotonic()
        try:
            async with asyncio.timeout(
                began_s + _LISTING_SHARE * self.target.timeout_s - listing_s
            ):
                return await self._repository.records()
        except TimeoutError:
            if self._session.heard_s < listing_s:
                raise Problem(f"{self._session.address} does not answer", SILENCE) from None
            raise Problem("the BMC is still listing its sensors", "wait a few ticks") from None

    def _choose(self, records: list[bytes]) -> None:
        self._sensors, self._listing = [], Readout()
        wanted = self.config.sensors
        for record in records:
            try:
                sensor = sensor_of(record)
            except (LookupError, NotImplementedError):
                number = int.from_bytes(record[:2], "little")
                self._listing.complain(f"sensor record {number} is malformed")
                continue
            if sensor and (wanted is None or sensor.name in wanted):
                self._sensors.append(sensor)
        for name in sorted(set(wanted or ()) - {sensor.name for sensor in self._sensors}):
            self._listing.complain(f"the BMC has no sensor {name!r}", "see `ipmitool sdr`")
