"""The built-in sources, by the names that the config and the `source` label use."""

from collections.abc import Callable

from rackloop.collectors.source import Machine, Source
from rackloop.collectors.sources.disks import Disks
from rackloop.collectors.sources.loadavg import Loadavg
from rackloop.collectors.sources.meminfo import Meminfo
from rackloop.collectors.sources.net import Net
from rackloop.collectors.sources.stat import Stat
from rackloop.collectors.sources.vmstat import Vmstat

SOURCES: dict[str, Callable[[Machine], Source]] = {
    "stat": Stat,
    "meminfo": Meminfo,
    "vmstat": Vmstat,
    "loadavg": Loadavg,
    "net": Net,
    "disks": Disks,
}
