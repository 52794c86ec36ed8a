"""The type, unit and help of metrics: from the config, from their senders, or from their names."""

import contextlib
import fnmatch
import functools
import re
import threading
import tomllib
from collections.abc import Mapping
from importlib.resources import files

import msgspec

from rackloop.collectors.wire.remote_write_metadata import METRIC_METADATA
from rackloop.core.clock import EARLIEST, HOUR
from rackloop.core.labels import Matcher
from rackloop.core.series import NAME
from rackloop.storage.promql.virtual import VirtualConfig
from rackloop.storage.store import Store

_UNITS = re.compile(
    r"(?<!_per)_(seconds|bytes|watts|joules|celsius|volts|amperes|hertz|rpm|ratio|percent)(?:_total)?$"
)


class Description(msgspec.Struct, frozen=True):
    type: str = ""
    help: str = ""
    unit: str = ""


class Metadata:
    """Any thread may call."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._sent: dict[str, Description] = {}
        self._read_from_ns = EARLIEST

    def describe(
        self, names: list[str], virtual: Mapping[str, VirtualConfig], now_ns: int
    ) -> dict[str, Description]:
        sent, described = self._senders_descriptions(now_ns), {}
        for name in names:
            if config := virtual.get(name):
                known = Description("", config.help or config.expr, config.unit)
            else:
                known = sent.get(name) or _built_in(name)
            kind = known.type or ("counter" if name.endswith("_total") else "unknown")
            unit = known.unit or (found[1] if (found := _UNITS.search(name)) else "")
            described[name] = Description(kind, known.help, unit)
        return described

    def _senders_descriptions(self, now_ns: int) -> dict[str, Description]:
        """They are stored only when they change, so the first call may have to look far back."""
        with self._lock:
            catalogue = self._store.catalogue
            series = catalogue.select([Matcher(NAME, "=", METRIC_METADATA)])
            if len(series):
                rows = catalogue.labels(series).rows()
                names = dict(zip(series.tolist(), (r.get("metric", "") for r in rows), strict=True))
                events = self._store.latest_events(series, self._read_from_ns)
                for event in sorted(events, key=lambda event: event.time_ns):
                    with contextlib.suppress(ValueError):  # any writer can use the name
                        description = msgspec.json.decode(event.text, type=Description)
                        self._sent[names[event.series]] = description
                self._read_from_ns = now_ns - HOUR
            return self._sent


def _built_in(name: str) -> Description:
    pattern, descriptions = _built_in_table()
    found = pattern.match(name)
    return descriptions[int(found.lastgroup[1:])] if found and found.lastgroup else Description()


@functools.cache
def _built_in_table() -> tuple[re.Pattern[str], list[Description]]:
    table = tomllib.loads((files("rackloop.collectors") / "metrics.toml").read_text())
    pattern = "|".join(f"(?P<n{n}>{fnmatch.translate(glob)})" for n, glob in enumerate(table))
    return re.compile(pattern), [
        Description("" if glob.endswith(("_total", "*")) else "gauge", *texts)
        for glob, texts in table.items()
    ]
