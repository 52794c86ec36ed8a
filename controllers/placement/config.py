"""The `[placement]` table."""

import math
import re
from fractions import Fraction

from msgspec import field

from rackloop.analytics import expressions
from rackloop.controllers.controller import LoopSection
from rackloop.core import hostlists
from rackloop.core.clock import DAY, HOUR, MINUTE
from rackloop.core.config import Config, Duration, Section

# A chip's own limit where it tells one, and 85 °C for GPUs and for a host without such chips.
_HEADROOM = """
min by (cluster, rack, host) (
  (node_hwmon_temp_crit_celsius > 40 < 150) - (node_hwmon_temp_celsius < 150)
  or 95 - (node_hwmon_temp_celsius and on (cluster, host, chip)
    node_hwmon_chip_names{chip_name="k10temp"})
  or 85 - DCGM_FI_DEV_GPU_TEMP
)
or on (cluster, host) 85 - (signal:temperature_celsius < 150)
"""
# The ceiling, but for CPUs that are set to one frequency, as by `sbatch --cpu-freq`.
_FREQUENCY = """
min by (cluster, host) (
  node_cpu_scaling_frequency_hertz
    and ignoring (governor) node_cpu_scaling_governor{governor="userspace"} == 1
  or node_cpu_scaling_frequency_max_hertz
)
"""
# These tell of a job or of the monitoring, and not of the node.
_IGNORED_ALERTS = (
    "MemoryNearlyFull|HostSilent|SourceFailing|BrokerDown|SeriesLimitNear|WritesRefused"
    "|ChildRestarting|ForwardLagging|SlurmUnanswered|OperatorFailing|(Spool|Store).*"
)

Factor = float | str  # such as 0.5 or "1/3"


def fraction(factor: Factor) -> Fraction:
    text = str(factor)
    if re.fullmatch(r"\d{1,6}(\.\d{1,20}|/[1-9]\d{0,5})?", text):
        return Fraction(text)
    raise ValueError(f'{factor!r} is not a factor; write one like 2, 0.5 or "1/3"')


class Conversion(Section, frozen=True, kw_only=True, rename={"source": "from", "target": "to"}):
    """A `[[placement.conversion]]` table: what each part of a request is multiplied by."""

    source: str  # the module or partition that a request is for
    target: str  # the one to convert it to
    nodes: Factor = 1  # a factor, such as 2 or "1/2"
    tasks_per_node: Factor = 1  # a factor
    cpus_per_task: Factor = 1  # a factor
    gpus_per_node: Factor = 1  # a factor
    time: Factor = 1  # a factor for the time limit

    def __post_init__(self) -> None:
        fraction(self.gpus_per_node)
        if not all(map(fraction, (self.nodes, self.tasks_per_node, self.cpus_per_task, self.time))):
            raise ValueError("only `gpus_per_node` may be 0")


# DEEP-EST's deliverable D5.5, section 5.2. Its Cluster Module has no GPUs.
_PARTITIONS = {"CM": "dp-cn", "ESB": "dp-esb", "DAM": "dp-dam"}
_DEEP_EST = (
    Conversion(source="CM", target="DAM", nodes="1/2", tasks_per_node=2),
    Conversion(source="ESB", target="CM", time=10, tasks_per_node="1/3", gpus_per_node=0),
    Conversion(source="DAM", target="CM", nodes=2, time=10, tasks_per_node="1/2", gpus_per_node=0),
    Conversion(source="DAM", target="ESB", nodes=4, time="1/4", tasks_per_node="1/6"),
)


class SiteConfig(Section, frozen=True, kw_only=True):
    """A `[[placement.site]]` table. What it leaves out is no limit."""

    name: str  # as hints give it
    preference: int = 0  # the highest first
    cluster: str | None = None  # whose jobs tell of its load and failures
    nodes: int | None = None  # how many it has
    cpus_per_node: int | None = None  # the most that a job can have
    memory_gib_per_node: float | None = None  # the most that a job can have
    gpus_per_node: int = 0  # the most that a job can have
    features: tuple[str, ...] = ()  # that a job may ask for
    time_limit: Duration | None = None  # the longest
    free_nodes: str | None = None  # PromQL for its free capacity
    failures: str | None = None  # PromQL for its recent failures

    def __post_init__(self) -> None:
        sizes = (self.nodes, self.cpus_per_node, self.memory_gib_per_node, self.gpus_per_node)
        if not all(0 <= size < math.inf for size in sizes if size is not None):
            raise ValueError("a site's sizes cannot be negative")
        for expression in filter(None, (self.free_nodes, self.failures)):
            expressions.validate(expression)


class WeightsConfig(LoopSection, frozen=True, kw_only=True):
    """The `[placement.weights]` table."""

    name: str = "weights"
    hosts: str  # a hostlist of the nodes whose weights it may set

    def __post_init__(self) -> None:
        super().__post_init__()
        if not hostlists.expand(self.hosts):
            raise ValueError("`hosts` names no node")


class PlacementConfig(Section, frozen=True, kw_only=True):
    hosts: str | None = None  # the compute nodes, where Slurm cannot be asked for them
    cluster: str | None = None  # whose series and jobs count; by default, those of [slurm]

    partitions: dict[str, str] = field(default_factory=_PARTITIONS.copy)  # by module
    conversion: tuple[Conversion, ...] = _DEEP_EST

    energy_weight: float = 0.5  # for `hint where`; 0: only time counts, 1: only energy
    frequency: str = _FREQUENCY  # PromQL: by host, the hertz at which it is held
    history: Duration = Duration(90 * DAY)  # how far back from a program's latest run

    headroom: str = _HEADROOM  # PromQL: by host, the degrees left below a limit
    forecast_headroom: str | None = None  # the same, ahead of time
    warm_celsius: float = 10  # with less headroom, a node is warm
    ignored_alerts: str = _IGNORED_ALERTS  # a regular expression for those that mark no node
    weights: WeightsConfig | None = None

    reclaim: Duration = Duration(2 * MINUTE)  # a loan ends so long before the first claim
    shortest_loan: Duration = Duration(10 * MINUTE)  # worth making

    site: tuple[SiteConfig, ...] = ()
    failure_window: Duration = Duration(HOUR)  # in which a site's failures count
    attempts: int = 3  # failures after which a site comes later

    def __post_init__(self) -> None:
        hostlists.expand(self.hosts or "")
        if not 0 <= self.energy_weight <= 1:
            raise ValueError("`energy_weight` must be from 0 (only time counts) to 1 (only energy)")
        if not (0 <= self.warm_celsius < math.inf and self.attempts >= 1):
            raise ValueError("`warm_celsius` must be at least 0, and `attempts` at least 1")
        for expression in filter(None, (self.frequency, self.headroom, self.forecast_headroom)):
            expressions.validate(expression)
        try:
            re.compile(self.ignored_alerts)
        except re.error as error:
            raise ValueError(f"`ignored_alerts` is no regular expression: {error}") from None
        pairs = {(each.source, each.target) for each in self.conversion}
        if len(pairs) < len(self.conversion):
            raise ValueError("two conversions have the same `from` and `to`")
        if len({site.name for site in self.site}) < len(self.site):
            raise ValueError("each site needs a name of its own")


def load_placement(config: Config) -> PlacementConfig:
    return config.section("placement", PlacementConfig)
