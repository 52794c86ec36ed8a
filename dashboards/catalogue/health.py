"""rackloop's own health: agents, store, operators and pushers."""

from rackloop.dashboards.catalogue.parts import (
    ANY_IS_CRITICAL,
    alert_marks,
    by,
    lines,
    or_none,
    ranking,
    stat,
    tally,
)
from rackloop.dashboards.panels import Dashboard, Query, Threshold

_STORED = "rate(rackloop_samples_total[2m])"
_OWN_ALERTS = "Broker|Subscription|Store|Series|Writes|Spool|Forward|Slurm|Operator|Child|Source"

HEALTH = Dashboard(
    "health",
    "rackloop's own health",
    (
        stat("Samples stored", f"sum({_STORED})", "per_second"),
        stat(
            "Series, of the limit",
            "max(rackloop_store_series / rackloop_store_max_series)",
            "ratio",
            (Threshold(0.8, "warning"), Threshold(0.9, "critical")),
        ),
        stat("Memory", "sum(rackloop_resident_bytes)", "bytes", help="Without child processes."),
        stat("Free disk", "min(rackloop_store_free_bytes)", "bytes", help="Absent on Cassandra."),
        tally("Operators failing", "rackloop_operator_success == 0"),
        tally("Processes down", "rackloop_child_up == 0", ANY_IS_CRITICAL),
        tally("Sources failing", "rackloop_source_success == 0"),
        tally(
            "Pushers behind",
            "rackloop_pusher_backlog_bytes > 1e6",
            help="Over 1 MB of their spool was unconfirmed, as far as agents have heard.",
        ),
        lines("Samples stored", "per_second", by("host", "sum", _STORED)),
        lines(
            "Refused since the start",
            "",
            or_none(by("cause", "sum", "rackloop_refused_total")),
            help="Samples and requests, by cause. Each sender is told why.",
        ),
        lines(
            "CPU of the agent", "ratio", by("host", "sum", "rate(rackloop_cpu_seconds_total[2m])")
        ),
        lines("Memory of the agent", "bytes", by("host", "sum", "rackloop_resident_bytes")),
        lines("Series, but for those of jobs", "", Query("max(rackloop_store_series)", "stored")),
        lines(
            "Size of the store",
            "bytes",
            Query("max(rackloop_store_sealed_bytes)", "sealed samples"),
            Query("max(rackloop_store_rollup_bytes)", "rollups"),
        ),
        ranking(
            "Slowest operators",
            "seconds",
            "max by (operator) (rackloop_operator_duration_seconds)",
            "{{operator}}",
            help="Of the last evaluation that worked.",
        ),
        lines("Notices waiting", "", Query("max(rackloop_notify_queued)", "in the longest queue")),
    ),
    annotations=alert_marks(f'alertname=~"({_OWN_ALERTS}).*"'),
)
