"""The few quantities that analytics and controllers need, whatever a site's sensors are called."""

import functools
import re
from typing import NamedTuple

from rackloop.analytics import expressions
from rackloop.analytics.expression_text import write
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.config import Config, Section
from rackloop.core.errors import BadInput
from rackloop.storage.promql import nodes
from rackloop.storage.promql.parse import parse
from rackloop.storage.promql.rewriting import map_operands
from rackloop.storage.promql.virtual import VirtualConfig

POWER = "power"
FRESH_NS = 30 * SECOND  # no reading this young is taken for a dead sensor's

_PACE_NS = 15 * MINUTE  # over which a sensor's interval is judged
_MISSED = 2  # readings, after which it is dead
_HOSTS = "cluster, rack, host"
# dcgm-exporter repeats a board's power for each of its MIG instances.
GPU_POWER = f"sum by ({_HOSTS}) (avg by ({_HOSTS}, gpu) (DCGM_FI_DEV_POWER_USAGE))"
# The other zones lie within these or around them, and mmio repeats a package.
_EXPORTER_RAPL = '{__name__=~"node_rapl_(package|dram)_joules_total", path!~".*mmio.*"}'
_THERMOMETERS = (
    *("node_hwmon_temp_celsius", "DCGM_FI_DEV_GPU_TEMP"),
    *("redfish_temperature_celsius", "ipmi_temperature_celsius"),
)
_NAME = re.compile(r"[a-zA-Z_]\w*", re.ASCII)
# By signal, the end of its series' names, and its help.
_KNOWN = {
    POWER: ("power_watts", "A host's power, from the first source that has a reading"),
    "cpu": ("cpu_ratio", "The busy share of a host's CPUs"),
    "gpu": ("gpu_ratio", "The mean utilisation of a host's GPUs"),
    "memory": ("memory_bytes", "A host's memory in use"),
    "temperature": ("temperature_celsius", "The temperature of a host's hottest part"),
    "work": ("work_per_second", "The work that a host does; by default, instructions"),
}


class PowerSource(Section, frozen=True):
    name: str  # one that ends in `_only` measures less than the whole node
    expr: str  # PromQL, in watts
    plus: str = ""  # added on the hosts that have it

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError(f"{self.name!r} is not a name; use letters, digits and _")
        _check_watts(self.expr)
        if self.plus:
            _check_watts(self.plus)


def _check(expression: str) -> None:
    expressions.validate(expression)
    if expressions.is_scalar(parse(expression)):
        raise ValueError(f"{expression!r} is a number, and not a reading")


def _check_watts(expression: str) -> None:
    _check(expression)
    if (metric := expressions.metric_of(parse(expression))).endswith("_total"):
        raise ValueError(
            f"power is in watts, and {metric} is a counter; write rate({metric}[5m]) for "
            "joules, and multiply that by 3.6e6 for kWh"
        )


class Signals(Section, frozen=True, kw_only=True):
    """The `[signals]` table. All but `facility` give series with the label `host`."""

    # Watts by host; of several sources, the first that has readings counts.
    power: str | tuple[PowerSource, ...] = (
        PowerSource("host_power_watts", "host_power_watts"),
        PowerSource("redfish", "redfish_node_power_watts"),
        PowerSource("ipmi_dcmi", "ipmi_dcmi_power_consumption_watts"),
        PowerSource("rapl_and_gpus_only", f"sum by ({_HOSTS}) (rapl_power_watts)", GPU_POWER),
        PowerSource(
            "exporter_rapl_and_gpus_only",
            f"sum by ({_HOSTS}) (rate({_EXPORTER_RAPL}[2m]))",
            GPU_POWER,
        ),
        PowerSource("gpus_only", GPU_POWER),
    )
    # The busy share, from 0 to 1.
    cpu: str = f'1 - avg by ({_HOSTS}) (irate(node_cpu_seconds_total{{mode="idle"}}[2m]))'
    gpu: str = "DCGM_FI_DEV_GPU_UTIL / 100"  # the same for GPUs
    memory: str = "node_memory_MemTotal_bytes - node_memory_MemAvailable_bytes"  # bytes in use
    # The hottest part, in °C.
    temperature: str = f"max by ({_HOSTS}) ({' or '.join(_THERMOMETERS)})"
    # Anything that rises in proportion to a job's progress.
    work: str = f"sum by ({_HOSTS}) (irate(node_perf_instructions_total[2m]))"
    # Watts at the site's meter.
    facility: str | tuple[PowerSource, ...] = (
        PowerSource("facility_energy_joules_total", "sum(rate(facility_energy_joules_total[3h]))"),
        PowerSource("facility_power_watts", "sum(facility_power_watts)"),
    )
    # Further signals, by name.
    more: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)

    def __post_init__(self) -> None:
        taken = {"facility_watts", "reporting_nodes", *_KNOWN, *(n for n, _ in _KNOWN.values())}
        for name in self.more:
            if not _NAME.fullmatch(name) or name in taken:
                raise ValueError(f"`more` cannot have a signal named {name!r}")
        for name in self.names()[1:]:
            try:
                _check(self.sources(name)[0].expr)
            except (BadInput, ValueError) as error:
                raise ValueError(f"`{name}`: {error}") from None
        for name in (POWER, "facility"):
            names = [source.name for source in self.sources(name)]
            if not names or len(set(names)) < len(names):
                raise ValueError(f"`{name}` needs sources, each with a name of its own")

    def names(self) -> list[str]:
        """Of the signals of hosts."""
        return [*_KNOWN, *self.more]

    def sources(self, name: str) -> "list[Source]":
        """For each host, the first that has a reading counts. Only power and facility have more."""
        given = self.more[name] if name in self.more else getattr(self, name)
        if not isinstance(given, str):
            return [Source(each.name, each.expr, each.plus) for each in given]
        if name not in (POWER, "facility"):
            return [Source("", given)]
        _check_watts(given)
        return [Source(_metrics_in(given), given)]


class Source(NamedTuple):
    name: str
    expr: str
    plus: str = ""

    def total(self) -> str:
        own = by_host(live(self.expr))
        return f"add_by_node({own}, {by_host(live(self.plus))})" if self.plus else own


def by_host(expression: str) -> str:
    """Several series of one host are taken for copies of one sensor."""
    return f"avg by ({_HOSTS}) ({expression})"


def _metrics_in(expression: str) -> str:
    """The name of a source that was given none."""
    selectors = expressions.selectors(expression)
    shift = nodes.Shift(0, None)
    metrics = (expressions.metric_of(nodes.Selector(tuple(each), shift)) for each in selectors)
    return "_and_".join(dict.fromkeys(filter(None, metrics))) or "configured"


def live(expression: str) -> str:
    """Each selector keeps a reading for 30 s and two of its series' intervals, at the most."""

    def change(node: nodes.Node) -> nodes.Node:
        if not isinstance(node, nodes.Selector):
            return map_operands(node, change)
        if node.shift != nodes.Shift(0, None):
            return node
        window = write(nodes.RangeSelector(node.matchers, node.shift, _PACE_NS))
        own, fresh_s = write(node), FRESH_NS // SECOND
        overdue = f"(time() - timestamp({own}) - {fresh_s}) * count_over_time({window})"
        return parse(f"{own} and {overdue} <= {_MISSED * _PACE_NS // SECOND}")

    return write(change(parse(expression)))


def series_name(signal: str) -> str:
    """What follows `signal:` and `job:`."""
    return _KNOWN[signal][0] if signal in _KNOWN else signal


def load_signals(config: Config) -> Signals:
    return config.section("signals", Signals)


def signal_sensors(config: Config) -> list[VirtualConfig]:
    """The signals as virtual sensors."""
    signals = load_signals(config)

    def named(source: Source, text: str) -> str:
        return f'label_replace({text}, "source", "{source.name}", "", "")' if source.name else text

    sensors = []
    for name in signals.names():
        texts = (named(source, source.total()) for source in signals.sources(name))
        expression = functools.reduce("or_by_node({}, {})".format, texts)
        help = _KNOWN[name][1] if name in _KNOWN else signals.more[name]
        sensors.append(VirtualConfig(f"signal:{series_name(name)}", expression, help=help))
    meters = signals.sources("facility")
    expression = " or on () ".join(named(meter, f"avg({meter.total()})") for meter in meters)
    help = "The power of the whole facility, from the first meter that has a reading"
    return [*sensors, VirtualConfig("signal:facility_watts", expression, help=help)]
