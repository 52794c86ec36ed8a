"""Paging, swapping, page faults and out-of-memory kills, from /proc/vmstat."""

import functools
import re

from rackloop.collectors.source import Reading, Sensor
from rackloop.collectors.sources.proc_file import ProcFile, unsigned
from rackloop.core.series import UINT

# Starting at a newline, rather than with ^, lets the search skip ahead from line to line.
_FIELD = re.compile(r"\n((?:oom_kill|pgpg|pswp|pg\w*fault)\w*) (\d+)$", re.MULTILINE | re.ASCII)


class Vmstat(ProcFile):
    file = "vmstat"

    def parse(self, text: str) -> Reading:
        fields = _FIELD.findall("\n" + text)
        if not fields:
            raise ValueError("no paging figures")
        names, numbers = zip(*fields, strict=True)
        return Reading(_sensors(names), unsigned(list(map(int, numbers))))


@functools.lru_cache(1)
def _sensors(names: tuple[str, ...]) -> list[Sensor]:
    return [Sensor(f"node_vmstat_{name}", UINT) for name in names]
