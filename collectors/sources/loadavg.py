"""The load averages, from /proc/loadavg."""

import re

from rackloop.collectors.source import Reading, Sensor
from rackloop.collectors.sources.proc_file import ProcFile
from rackloop.core.series import FLOAT

_AVERAGES = re.compile(" ".join([r"([0-9]+(?:\.[0-9]+)?)"] * 3))
_SENSORS = [Sensor(f"node_load{minutes}", FLOAT) for minutes in (1, 5, 15)]


class Loadavg(ProcFile):
    file = "loadavg"

    def parse(self, text: str) -> Reading:
        if not (found := _AVERAGES.match(text)):
            raise ValueError("no load averages")
        return Reading(_SENSORS, [float(average) for average in found.groups()])
