"""How each operator stands, by documents and series that all agents of a store share."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from rackloop.analytics.evaluation import last_steps
from rackloop.analytics.storing import MARK
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.config import suggest
from rackloop.core.errors import BadInput
from rackloop.core.grid import Steps
from rackloop.core.labels import Matcher
from rackloop.core.operator_state import Health, Pause
from rackloop.core.samples import Samples
from rackloop.core.series import NAME, STALE_BITS
from rackloop.core.timetext import format_duration, format_time
from rackloop.server.config import Address
from rackloop.server.context import Context

_PAUSES = "operator pauses"
_HEALTH = "operator health"
_PATIENCE_NS = MINUTE  # beyond its next step and its delay, before an operator counts as late
_ERROR_CHARACTERS = 1000


class OperatorStates:
    """Every method blocks."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._documents = context.store.documents

    @property
    def _intervals_ns(self) -> dict[str, int]:
        return self._context.operator_intervals_ns

    def pauses(self) -> dict[str, Pause]:
        return _pauses(self._documents.read(_PAUSES).value)

    def set_paused(self, names: Collection[str], paused: bool) -> list[str]:
        """Returns those for which that is a change."""
        self._require_known(names)
        order, before = Pause(paused, self._context.clock()), self.pauses()

        def changing(pauses: Mapping[str, Pause]) -> list[str]:
            return [name for name in names if (name in pauses and pauses[name].paused) != paused]

        def edit(value: bytes) -> bytes:
            pauses = _pauses(value)
            return msgspec.json.encode(pauses | dict.fromkeys(changing(pauses), order))

        self._documents.change(_PAUSES, edit)
        return changing(before)

    def note(self, news: Mapping[str, Health]) -> None:
        """Those are run here. An operator's last error outlasts a restart."""
        settings = self._context.settings
        owner = f"{settings.pusher.host_label}:{Address.parse(settings.agent.listen).port}"
        own = [name for name, it in self._health().items() if it.owner == owner]
        if gone := [name for name in own if name not in self._intervals_ns]:
            self._end_figures(gone)

        def edit(value: bytes) -> bytes:
            known = _health(value)
            for name in news.keys() & self._intervals_ns:
                last = news[name] if news[name].error else known.get(name, news[name])
                error = last.error[:_ERROR_CHARACTERS]
                known[name] = replace(news[name], owner=owner, error=error, error_ns=last.error_ns)
            kept = {n: it for n, it in known.items() if n not in gone or it.owner != owner}
            return msgspec.json.encode(kept)

        self._documents.change(_HEALTH, edit)

    def _health(self) -> dict[str, Health]:
        return _health(self._documents.read(_HEALTH).value)

    def _end_figures(self, names: Collection[str]) -> None:
        """Or for five minutes they would count as running: as failing, or with their alerts."""
        store, now_ns = self._context.store, self._context.clock()
        matchers = [
            Matcher(NAME, "=~", "rackloop_operator_.+"),
            Matcher(NAME, "!=", MARK),
            Matcher("operator", "=~", "|".join(map(re.escape, names))),
        ]
        series = store.catalogue.select(matchers)
        markers = np.full(len(series), STALE_BITS).view(np.float64)
        store.commit(Samples.of(series, np.full(len(series), now_ns), markers))
        store.catch_up()

    def listing(self) -> list[dict[str, Any]]:
        """In the order in which they run."""
        engine, now_ns = self._context.engine, self._context.clock()
        self._context.store.catch_up()
        pauses, health = self.pauses(), self._health()
        steps_ns = last_steps(engine, self._intervals_ns, now_ns)
        timed = engine.grid("rackloop_operator_duration_seconds", Steps.at(now_ns))
        names = (labels.get("operator") for labels in timed.labels.rows())
        durations = dict(zip(names, timed.values[:, 0].tolist(), strict=True))
        rows = []
        for name, interval_ns in self._intervals_ns.items():
            own, step_ns = health.get(name, Health(0)), steps_ns.get(name)
            pause = pauses.get(name, Pause(False, 0))
            rows.append(
                {
                    "name": name,
                    "interval": format_duration(interval_ns),
                    "state": _state(own, pause, step_ns, now_ns - interval_ns),
                    "owner": own.owner or None,
                    "last_step": None if step_ns is None else format_time(step_ns),
                    "duration_seconds": durations.get(name),
                    "last_error": own.error or None,
                    "last_error_time": _second(own.error_ns) if own.error else None,
                    "paused_since": _second(pause.since_ns) if pause.paused else None,
                }
            )
        return rows

    def _require_known(self, names: Collection[str]) -> None:
        if not names:
            raise BadInput("name an operator")
        for name in names:
            if name not in self._intervals_ns:
                raise BadInput(f"no operator is named {name!r}{suggest(name, self._intervals_ns)}")


def _state(health: Health, pause: Pause, step_ns: int | None, one_interval_ago_ns: int) -> str:
    if pause.paused:
        return "paused"
    if health.failing:
        return "failing"
    if step_ns is None:
        return "waiting"
    expected_ns = one_interval_ago_ns - health.delay_ns - _PATIENCE_NS
    return "late" if max(step_ns, pause.since_ns) < expected_ns else "ok"


def _second(time_ns: int) -> str:
    return format_time(time_ns // SECOND * SECOND)


def _pauses(value: bytes) -> dict[str, Pause]:
    return msgspec.json.decode(value or b"{}", type=dict[str, Pause])


def _health(value: bytes) -> dict[str, Health]:
    return msgspec.json.decode(value or b"{}", type=dict[str, Health])
