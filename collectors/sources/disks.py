"""Reads, writes, discards and flushes of each whole disk, from /proc/diskstats."""

import functools
import re
from collections.abc import Callable

from rackloop.collectors.source import Reading, Sensor
from rackloop.collectors.sources.proc_file import ProcFile, unsigned
from rackloop.core.series import FLOAT, UINT

# Partitions and devices that are not disks: node_exporter's default filter.
LEFT_OUT = re.compile(r"(z?ram|loop|fd|(h|s|v|xv)d[a-z]|nvme\d+n\d+p)\d+")


def _bytes(sectors: str) -> int:
    return int(sectors) * 512  # whatever the device's own sector size


def _seconds(milliseconds: str) -> float:
    return int(milliseconds) / 1000


# Older kernels stop before the discards or before the flushes.
_COLUMNS: dict[str, Callable[[str], float]] = {
    "reads_completed_total": int,
    "reads_merged_total": int,
    "read_bytes_total": _bytes,
    "read_time_seconds_total": _seconds,
    "writes_completed_total": int,
    "writes_merged_total": int,
    "written_bytes_total": _bytes,
    "write_time_seconds_total": _seconds,
    "io_now": int,
    "io_time_seconds_total": _seconds,
    "io_time_weighted_seconds_total": _seconds,
    "discards_completed_total": int,
    "discards_merged_total": int,
    "discarded_sectors_total": int,
    "discard_time_seconds_total": _seconds,
    "flush_requests_total": int,
    "flush_requests_time_seconds_total": _seconds,
}
_FEWEST_COLUMNS = 11


class Disks(ProcFile):
    file = "diskstats"

    def parse(self, text: str) -> Reading:
        widths = []
        values = []
        for line in text.splitlines():
            _major, _minor, device, rest = line.split(maxsplit=3)
            if LEFT_OUT.fullmatch(device):
                continue
            numbers = rest.split()
            if len(numbers) < _FEWEST_COLUMNS:
                raise ValueError(f"the line {line!r}")
            widths.append((device, len(numbers)))
            values += [
                convert(number) for convert, number in zip(_COLUMNS.values(), numbers, strict=False)
            ]
        return Reading(_sensors(tuple(widths)), unsigned(values))


@functools.lru_cache(1)
def _sensors(widths: tuple[tuple[str, int], ...]) -> list[Sensor]:
    return [
        Sensor(f"node_disk_{name}", FLOAT if convert is _seconds else UINT, {"device": device})
        for device, width in widths
        for name, convert in list(_COLUMNS.items())[:width]
    ]
