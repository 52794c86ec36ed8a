"""Traffic and errors of each network interface, from /proc/net/dev."""

import functools

from rackloop.collectors.source import Reading, Sensor
from rackloop.collectors.sources.proc_file import ProcFile, unsigned
from rackloop.core.series import UINT

_RECEIVE = ("bytes", "packets", "errs", "drop", "fifo", "frame", "compressed", "multicast")
_TRANSMIT = ("bytes", "packets", "errs", "drop", "fifo", "colls", "carrier", "compressed")
_COLUMNS = [
    *(f"node_network_receive_{column}_total" for column in _RECEIVE),
    *(f"node_network_transmit_{column}_total" for column in _TRANSMIT),
]
_HEADING_LINES = 2


class Net(ProcFile):
    file = "net/dev"

    def parse(self, text: str) -> Reading:
        devices = []
        values: list[int] = []
        for line in text.split("\n")[_HEADING_LINES:-1]:
            # An alias has a colon of its own, and a long number may follow without a space.
            device, _, rest = line.rpartition(":")
            numbers = rest.split()
            if not device or len(numbers) != len(_COLUMNS):
                raise ValueError(f"the line {line!r}")
            devices.append(device.strip())
            values += map(int, numbers)
        return Reading(_sensors(tuple(devices)), unsigned(values))


@functools.lru_cache(1)
def _sensors(devices: tuple[str, ...]) -> list[Sensor]:
    labelled = ({"device": device} for device in devices)
    return [Sensor(name, UINT, labels) for labels in labelled for name in _COLUMNS]
