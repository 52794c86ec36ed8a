"""The cluster, one rack, one node and one job."""

from rackloop.dashboards.catalogue.parts import (
    alert_marks,
    by,
    change_marks,
    control_marks,
    firing,
    limit,
    lines,
    or_none,
    ranking,
    stat,
    tally,
)
from rackloop.dashboards.panels import Dashboard, Panel, Query, Threshold, Variable

_POWER, _TEMPERATURE = "signal:power_watts", "signal:temperature_celsius"
_CPU, _GPU, _MEMORY = "signal:cpu_ratio", "signal:gpu_ratio", "signal:memory_bytes"
_HOT = (Threshold(85, "warning"), Threshold(95, "critical"))
_SUMMED = "The sum over the nodes that have a reading."


def _totals(*matchers: str) -> tuple[Panel, ...]:
    own = f"{{{', '.join(matchers)}}}" if matchers else ""
    return (
        stat("Power", f"sum({_POWER}{own})", "watts", help=_SUMMED),
        stat("CPUs busy", f"avg({_CPU}{own})", "ratio"),
        stat("Hottest part", f"max({_TEMPERATURE}{own})", "celsius", _HOT),
        tally("Alerts firing", firing(*matchers)),
    )


OVERVIEW = Dashboard(
    "overview",
    "Cluster overview",
    (
        *_totals(),
        lines("Power by rack", "watts", by("rack", "sum", _POWER), help=_SUMMED, link="rack"),
        lines(
            "Hottest part by rack",
            "celsius",
            by("rack", "max", _TEMPERATURE),
            thresholds=_HOT,
            link="rack",
        ),
        ranking("Hottest nodes", "celsius", _TEMPERATURE, "{{host}}", _HOT, link="node"),
        ranking("Jobs by power", "watts", 'job:power_watts{stat="sum"}', "{{job_id}}", link="job"),
        lines("Alerts over time", "", or_none(by("alertname", "count", firing())), width=12),
    ),
    annotations=(*alert_marks(), *control_marks()),
)

_RACK, _AS_TARGET = 'rack="$rack"', 'target="$rack"'
_SET_POINT = f"rackloop_cooling_setpoint_celsius{{{_RACK}}}"
RACK = Dashboard(
    "rack",
    "Rack",
    (
        *_totals(_RACK),
        lines(
            "Power",
            "watts",
            Query(f"sum({_POWER}{{{_RACK}}})", "all nodes"),
            limit(f"min(rackloop_power_budget_watts{{{_RACK}}})", "budget"),
            help=_SUMMED,
        ),
        lines(
            "Cooling",
            "celsius",
            Query(f'rackloop_control_input{{{_AS_TARGET}, input="inlet"}}', "inlet"),
            limit(_SET_POINT, "set point"),
        ),
        Panel(
            "Temperature of each node",
            (Query(f"{_TEMPERATURE}{{{_RACK}}}", "{{host}}"),),
            "celsius",
            "heatmap",
            width=12,
            link="node",
        ),
        ranking(
            "Hottest nodes", "celsius", f"{_TEMPERATURE}{{{_RACK}}}", "{{host}}", _HOT, link="node"
        ),
        ranking("Nodes by power", "watts", f"{_POWER}{{{_RACK}}}", "{{host}}", link="node"),
        lines(
            "Utilisation",
            "ratio",
            Query(f"avg({_CPU}{{{_RACK}}})", "CPU"),
            Query(f"avg({_GPU}{{{_RACK}}})", "GPU"),
        ),
        lines(
            "Nodes with a reading",
            "",
            Query(f"count({_POWER}{{{_RACK}}})", "of power"),
            Query(f"count({_TEMPERATURE}{{{_RACK}}})", "of temperature"),
            help="Where these dip, the other panels miss nodes.",
        ),
    ),
    (Variable("rack", "Rack", '{rack!="", job_id=""}'),),
    (
        *alert_marks(_RACK),
        *control_marks(_AS_TARGET),
        change_marks("Set points", _SET_POINT, "{{loop}}: new set point", shown=False),
    ),
)

# Clusters may share the names of hosts and jobs. A series without a cluster is of them all.
_CLUSTER = Variable("cluster", "Cluster", '{cluster!="", job_id=""}', optional=True)
_IN_CLUSTER = 'cluster=~"$cluster|"'
_OF_HOST = f'host="$host", {_IN_CLUSTER}'
_HOST = f"{{{_OF_HOST}}}"


def _traffic(title: str, counter: str, matcher: str, **legends: str) -> Panel:
    queries = (
        Query(f"sum(rate({counter.format(word)}{{{_OF_HOST}{matcher}}}[2m]))", legend)
        for word, legend in legends.items()
    )
    return lines(title, "bytes_per_second", *queries)


NODE = Dashboard(
    "node",
    "Node",
    (
        stat("Power", f"{_POWER}{_HOST}", "watts"),
        stat("CPUs busy", f"{_CPU}{_HOST}", "ratio"),
        stat("Hottest part", f"{_TEMPERATURE}{_HOST}", "celsius", _HOT),
        stat("Memory in use", f"{_MEMORY}{_HOST}", "bytes"),
        lines(
            "Power",
            "watts",
            Query(f"max({_POWER}{_HOST})", "measured"),
            limit(f"rackloop_power_cap_watts{_HOST}", "cap"),
        ),
        lines(
            "Hottest part", "celsius", Query(f"{_TEMPERATURE}{_HOST}", "measured"), thresholds=_HOT
        ),
        lines("Utilisation", "ratio", Query(_CPU + _HOST, "CPU"), Query(_GPU + _HOST, "GPU")),
        lines(
            "Memory",
            "bytes",
            Query(f"{_MEMORY}{_HOST}", "in use"),
            limit(f"node_memory_MemTotal_bytes{_HOST}", "installed"),
        ),
        lines(
            "Busy cores of each job",
            "",
            by("job_id", "sum", f"rate(job_cpu_seconds_total{_HOST}[2m])"),
            help="From the jobs' cgroups, which the pusher reads.",
            link="job",
        ),
        lines("Load", "", Query(f"node_load1{_HOST}", "over a minute")),
        _traffic(
            "Network", "node_network_{}_bytes_total", ', device!="lo"', receive="in", transmit="out"
        ),
        # What a mapped or RAID device moves, its disks have counted already.
        _traffic(
            "Disks",
            "node_disk_{}_bytes_total",
            ', device!~"(dm-|md).*"',
            read="read",
            written="written",
        ),
        lines(
            "Forecasts",
            "",
            Query(f"model:forecast{_HOST}", "{{model}}"),
            limit(f"model:forecast_upper{_HOST}", "{{model}}, at most"),
            help="Each is drawn when it was made, for the model's horizon after that.",
        ),
        lines(
            "Anomaly score",
            "",
            Query(f"model:anomaly_score{_HOST}", "{{model}}"),
            help="About 1 is usual.",
        ),
    ),
    (Variable("host", "Node", '{host!="", job_id=""}'), _CLUSTER),
    (*alert_marks(_OF_HOST), *control_marks('target="$host"')),
)

_JOB = f'job_id="$job_id", {_IN_CLUSTER}'


def _of_job(signal: str, statistic: str) -> str:
    return f'job:{signal}{{{_JOB}, stat="{statistic}"}}'


def _spread(signal: str) -> Query:
    return Query(f'job:{signal}{{{_JOB}, stat=~"min|median|max"}}', "{{stat}}")


_APART = "Over the job's nodes. Lines far apart mean that some nodes wait for others."
_REPORTING = f"job:reporting_nodes{{{_JOB}}}"
JOB = Dashboard(
    "job",
    "Job",
    (
        stat("Power", _of_job("power_watts", "sum"), "watts", help=_SUMMED),
        stat("CPUs busy", _of_job("cpu_ratio", "mean"), "ratio"),
        stat("Memory of the fullest node", _of_job("memory_bytes", "max"), "bytes"),
        stat("Nodes with a reading", f"max(sum by (signal) ({_REPORTING}))"),
        lines("Power", "watts", Query(_of_job("power_watts", "sum"), "all nodes"), help=_SUMMED),
        lines("Power of a node", "watts", _spread("power_watts"), help=_APART),
        lines("CPUs busy", "ratio", _spread("cpu_ratio"), help=_APART),
        lines("GPUs busy", "ratio", _spread("gpu_ratio"), help=_APART),
        lines("Memory of a node", "bytes", _spread("memory_bytes")),
        lines("Nodes with a reading", "", by("signal", "sum", _REPORTING)),
        ranking(
            "Nodes by busy cores",
            "",
            f"sum by (cluster, host) (rate(job_cpu_seconds_total{{{_JOB}}}[2m]))",
            "{{host}}",
            link="node",
        ),
        ranking(
            "Nodes by memory", "bytes", f"job_memory_used_bytes{{{_JOB}}}", "{{host}}", link="node"
        ),
    ),
    (Variable("job_id", "Job", "job:reporting_nodes"), _CLUSTER),
    alert_marks(_JOB),
)
