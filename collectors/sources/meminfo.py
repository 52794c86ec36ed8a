"""Memory use, from /proc/meminfo."""

import functools
import re

from rackloop.collectors.source import Reading, Sensor
from rackloop.collectors.sources.proc_file import ProcFile, unsigned
from rackloop.core.series import UINT

_FIELD = re.compile(r"^([\w()]+): +(\d+)( kB|)$", re.MULTILINE | re.ASCII)


class Meminfo(ProcFile):
    file = "meminfo"

    def parse(self, text: str) -> Reading:
        fields = _FIELD.findall(text)
        if not fields:
            raise ValueError("no memory figures")
        names, numbers, units = zip(*fields, strict=True)
        values = [
            int(number) * (1024 if unit else 1) for number, unit in zip(numbers, units, strict=True)
        ]
        return Reading(_sensors(names, units), unsigned(values))


@functools.lru_cache(1)
def _sensors(names: tuple[str, ...], units: tuple[str, ...]) -> list[Sensor]:
    plain = (name.replace("(", "_").replace(")", "") for name in names)
    return [
        Sensor(f"node_memory_{name}{'_bytes' if unit else ''}", UINT)
        for name, unit in zip(plain, units, strict=True)
    ]
