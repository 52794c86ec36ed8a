"""What the agent says about one job, and about the energy of a period."""

from typing import Literal

import msgspec

from rackloop.core.jobs import Job

PATH = "/api/rackloop/jobs"
PARTIAL = "_only"  # ends the name of a source that measures less than a whole node

ReportKey = Literal["account", "user", "partition", "cluster"]


class NodeUse(msgspec.Struct, frozen=True):
    host: str
    energy_joules: float | None
    coverage_ratio: float | None
    cpu_ratio: float | None
    gpu_ratio: float | None


class Trace(msgspec.Struct, frozen=True):
    """Means over consecutive steps."""

    start_ns: int
    step_ns: int
    values: list[float | None]


class RunReport(msgspec.Struct, frozen=True):
    job: Job  # with its summary, if it has started on known nodes
    energy_sources: dict[str, float] = {}  # joules from each
    findings: dict[str, str] = {}  # each in words
    nodes: list[NodeUse] = []
    traces: dict[str, Trace] = {}  # by the names of signals, such as power_watts


class JobReport(msgspec.Struct, frozen=True, kw_only=True):
    """Totals over all runs of a job, of an array or of a heterogeneous job."""

    id: str
    cluster: str
    time_ns: int  # up to which a running one counts
    energy_joules: float | None
    energy_source: str | None
    extrapolated_joules: float | None
    mean_power_watts: float | None  # while any of it ran
    peak_power_watts: float | None  # None if runs overlap
    coverage_ratio: float | None
    cost: float | None
    currency: str
    co2_grams: float | None
    other_jobs: int  # that have borne the id, and are left out
    runs: list[RunReport]


class Part(msgspec.Struct, frozen=True, kw_only=True):
    """Of a period's energy: that of one account, say, or of all jobs."""

    key: str | None
    runs: int
    node_hours: float  # a shared node counts by allocated cores
    energy_joules: float | None
    energy_sources: dict[str, float]
    coverage_ratio: float | None
    cost: float | None
    co2_grams: float | None


class EnergyReport(msgspec.Struct, frozen=True, kw_only=True):
    """job + idle + unmeasured = facility + outside_meter, where there is a meter."""

    since_ns: int
    until_ns: int
    nodes: int  # that had power readings
    node_energy_joules: float | None
    energy_sources: dict[str, float]
    job_energy_joules: float | None
    idle_energy_joules: float | None  # of nodes while they had no job
    unmeasured_energy_joules: float | None  # what the meter has beyond the nodes' readings
    facility_energy_joules: float | None
    facility_sources: dict[str, float]
    facility_coverage_ratio: float
    outside_meter_joules: float | None  # the nodes' energy while the meter had no readings
    resolution_s: int | None  # of the rollups behind it, where the readings had expired
    currency: str
    jobs: Part
    by: ReportKey
    groups: list[Part]  # the most energy first


class Occupancy(msgspec.Struct, frozen=True):
    """What job aggregation needs from the agent, beside sensors."""

    runs: list[Job]  # with only their ids, clusters, times and nodes
    twins: dict[str, str]  # host names that several clusters may use, and their own if known
