"""Scraping a Prometheus exporter."""

import contextlib
import fnmatch
import functools
import time
from itertools import compress
from typing import NamedTuple

from rackloop.collectors.devices import prometheus_text as text
from rackloop.collectors.devices.web import BearerConfig, Reply, Web, shown
from rackloop.collectors.source import Device, Problem, Reading, Sensor, Target
from rackloop.core.clock import SECOND
from rackloop.core.config import Duration
from rackloop.core.series import FLOAT, INT, UINT, series_key

_ACCEPT = "text/plain;version=1.0.0;escaping=allow-utf-8,text/plain;version=0.0.4;q=0.9,*/*;q=0.1"


class PrometheusConfig(BearerConfig, frozen=True, kw_only=True):
    keep: tuple[str, ...] = ("*",)  # patterns for the names of metrics, as in a shell
    drop: tuple[str, ...] = ()  # patterns of those to leave out
    max_series: int = 50_000  # of one exporter, after keep and drop
    max_age: Duration = Duration(60 * SECOND)  # of a sample that has a time of its own

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.keep:
            raise ValueError("keep must not be empty")
        if self.max_series < 1 or self.max_age <= 0:
            raise ValueError("max_series and max_age must be more than 0")


class _Rules(NamedTuple):
    keep: tuple[str, ...]
    drop: tuple[str, ...]
    our_labels: frozenset[str]


class _Layout(NamedTuple):
    """What the lines of a scrape stand for. Most scrapes have the layout of the one before."""

    digest: int | None  # of the lines' series, which would take 100 MB for 500 exporters
    wanted: bytes  # for each line
    sensors: list[Sensor]
    problems: list[Problem]


class Prometheus(Device):
    Config = PrometheusConfig

    def __init__(self, config: PrometheusConfig, target: Target) -> None:
        super().__init__(config, target)
        # Exporters speak plain HTTP as a rule, but a secret travels so only when asked to.
        is_guarded = config.tls_choices or config.credentials()
        self._web = Web(config, target, "https" if is_guarded else "http")
        url = self._web.url
        self._url = url.with_path("/metrics", keep_query=True) if url.path == "/" else url
        self._headers = config.credentials() | {
            "Accept": _ACCEPT,
            "X-Prometheus-Scrape-Timeout-Seconds": f"{target.timeout_s:g}",
        }
        self._rules = _Rules(config.keep, config.drop, frozenset(["host", *config.labels]))
        self._layout = _Layout(None, b"", [], [])

    async def read(self) -> Reading:
        reply = (await self._web.request("GET", self._url, self._headers)).check()
        try:
            return self._parse(reply)
        except text.NotText:
            what = f"{shown(self._url)} sent a reply that is not in Prometheus's text format"
            raise Problem(
                what, "check the address; `promtool check metrics` finds the line"
            ) from None

    async def close(self) -> None:
        await self._web.close()

    def _parse(self, reply: Reply) -> Reading:
        reply.check_count(lambda body: body.count(b"\n"), "lines")
        body, problems = reply.body, []
        has_length = "Content-Length" in reply.headers or "Transfer-Encoding" in reply.headers
        if not has_length and body[-1:] not in (b"", b"\n"):
            if not (body := body.rpartition(b"\n")[0]):
                raise text.NotText
            problems.append(Problem("the last line is left out, since it may have been cut off"))
        lines = text.sample_lines(body)
        with contextlib.suppress(text.NotText):
            return self._reading(text.split_quickly(lines), problems)
        columns = text.split(lines)
        reading = self._reading(columns, problems)
        return self._fresh(reading, columns, reply) if any(columns.times) else reading

    def _lay_out(self, lines: tuple[bytes, ...]) -> _Layout:
        wanted = bytearray(len(lines))
        sensors: dict[bytes, Sensor] = {}
        repeated = ""
        for place, series in enumerate(lines):
            key, sensor = _sensor(series, self._rules)
            if sensor and key in sensors:
                repeated = repeated or sensor.name
            elif sensor:
                sensors[key], wanted[place] = sensor, 1
                if len(sensors) > self.config.max_series:
                    what = f"{shown(self._url)} has more than {self.config.max_series:,} series"
                    raise Problem(what, "choose some with keep or drop, or raise max_series")
        if lines and not sensors:
            what = f"keep and drop leave none of the metrics of {shown(self._url)}"
            raise Problem(what, 'write patterns such as "node_*"')
        problems = [Problem(f"a series of {repeated} comes twice; the first is kept")]
        return _Layout(
            hash(lines), bytes(wanted), list(sensors.values()), problems * bool(repeated)
        )

    def _reading(self, columns: text.Columns, problems: list[Problem]) -> Reading:
        if hash(columns.series) != self._layout.digest:
            self._layout = self._lay_out(columns.series)
        layout = self._layout
        values, integers = text.parse_values(list(compress(columns.values, layout.wanted)))
        sensors = layout.sensors.copy() if integers else layout.sensors
        for place in integers:
            sensors[place] = sensors[place]._replace(kind=UINT if values[place] > 0 else INT)
        return Reading(sensors, values, layout.problems + problems)

    def _fresh(self, reading: Reading, columns: text.Columns, reply: Reply) -> Reading:
        """A reading has one time, the tick's. Samples that are far from it must not pose as new."""
        per_second = 1 if "openmetrics" in reply.headers.get("Content-Type", "") else 1000
        now_s, most_s = time.time(), self.config.max_age / SECOND
        times = compress(columns.times, self._layout.wanted)
        fresh = [not each or abs(float(each) / per_second - now_s) <= most_s for each in times]
        if all(fresh):
            return reading
        stale = Problem(
            "samples whose own time is not within max_age of now are left out",
            "check the exporter and both clocks, or raise max_age",
        )
        if not any(fresh):
            raise stale
        sensors, values = compress(reading.sensors, fresh), compress(reading.values, fresh)
        return Reading(list(sensors), list(values), [*reading.problems, stale])


@functools.lru_cache(100_000)  # for all exporters, most of whose series are alike
def _sensor(series: bytes, rules: _Rules) -> tuple[bytes, Sensor | None]:
    name, labels = text.parse_series(series)
    if not _matches(name, rules.keep) or _matches(name, rules.drop):
        return b"", None
    for label in sorted(rules.our_labels & labels.keys()):
        renamed = label
        while renamed in labels or renamed in rules.our_labels:
            renamed = f"exported_{renamed}"
        labels[renamed] = labels.pop(label)
    return series_key(name, labels), Sensor(name, FLOAT, labels)


@functools.lru_cache(20_000)
def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
