"""Running both cooling policies: one steers, the other shadows it, and the rule backs up both."""

import logging
from typing import NamedTuple

import numpy as np

from rackloop.controllers.cooling.config import CoolingConfig
from rackloop.controllers.cooling.job_starts import schedule_by_cluster
from rackloop.controllers.cooling.lessons import Lessons
from rackloop.controllers.cooling.observation import (
    REASONS,
    CoolingDecision,
    Observation,
    Sensors,
)
from rackloop.controllers.cooling.predictive import Predictive
from rackloop.controllers.cooling.sensing import Survey
from rackloop.controllers.loop import Site
from rackloop.core.arrays import Floats, Mask
from rackloop.core.clock import MINUTE
from rackloop.core.errors import Damaged, RackloopError
from rackloop.core.job_queries import JobQuery

log = logging.getLogger(__name__)

_URGENT = [REASONS.index("critical"), REASONS.index("coverage")]


class Choice(NamedTuple):
    decision: CoolingDecision
    urgent: Mask
    shadows: dict[str, Floats]
    inputs: dict[str, Floats]  # what the predictive policy has learnt
    has_failed: bool = False

    def without_cooling(self, racks: Mask, coldest: float) -> "Choice":
        """Their parts may be cool only because they are capped, so no policy is believed."""
        own, cold = self.decision, racks & ~self.urgent
        decision = own._replace(
            setting=np.where(cold, coldest, own.setting),
            target=np.where(cold, coldest, own.target),
            reason=np.where(cold, REASONS.index("lost"), own.reason),
        )
        return self._replace(decision=decision, urgent=self.urgent | racks)


class Policies:
    def __init__(self, config: CoolingConfig) -> None:
        self._config, self._rule = config, config.rule()
        self._predictive: Predictive | None = None
        self._error = ""

    def lessons(self) -> bytes:
        """Empty unless the predictive policy runs."""
        policy = self._predictive
        return policy.model.lessons().encode() if policy and policy.outlook else b""

    def restore(self, lessons: bytes) -> None:
        """Go on from these. If there are none, or they are damaged, it learns anew."""
        self._predictive = self._untaught()
        try:
            if lessons:
                self._predictive.model.restore(Lessons.decode(lessons))
        except Damaged as error:
            log.warning("%s learns anew: %s", self._config.name, error)

    def choose(
        self,
        seen: Observation,
        survey: Survey,
        in_force: Floats,
        inlet: Floats,
        site: Site,
        time_ns: int,
    ) -> Choice:
        config, ruled = self._config, self._rule.decide(seen)
        urgent = np.isin(ruled.reason, _URGENT)
        if config.policy == "predictive":
            ruled = _at_pace(ruled, seen, urgent, config.interval)
        knows_water = not (np.isnan(in_force).all() and np.isnan(inlet).all())
        if config.policy == "proportional" and not (config.shadow and knows_water):
            return Choice(ruled, urgent, {}, {})
        try:
            sensors = _sensors(config, survey, inlet, site, time_ns)
            predicted, learnt = self._predict(seen._replace(setting=in_force, sensors=sensors))
        except Exception as error:
            self._predictive = None  # what it has learnt may be the cause
            if repr(error) != self._error:
                self._error = repr(error)
                log.exception("%s: the predictive policy failed", config.name)
            return Choice(ruled, urgent, {}, {}, has_failed=config.policy == "predictive")
        if config.policy == "proportional":
            return Choice(ruled, urgent, {"predictive": predicted.setting}, {})
        unusable = ~np.isfinite(predicted.setting) & (survey.counts[:, 0] > 0)
        columns = (
            np.where(urgent | unusable, *pair) for pair in zip(ruled, predicted, strict=True)
        )
        shadows = {"proportional": ruled.setting} if config.shadow else {}
        return Choice(CoolingDecision(*columns), urgent, shadows, learnt, bool(unusable.any()))

    def _untaught(self) -> Predictive:
        config = self._config
        return Predictive(
            config.coldest, config.maximum, config.hot_fraction, config.min_coverage, config.margin
        )

    def _predict(self, seen: Observation) -> tuple[CoolingDecision, dict[str, Floats]]:
        policy = self._predictive = self._predictive or self._untaught()
        decision, outlook = policy.decide(seen), policy.outlook
        assert outlook is not None
        return decision, {"water_lag_s": outlook.water_lag_s, "part_lag_s": outlook.part_lag_s}


def _at_pace(
    ruled: CoolingDecision, seen: Observation, urgent: Mask, interval_ns: int
) -> CoolingDecision:
    """The rule's corrections are meant for a minute each. More often, they would make it swing."""
    gentle = seen.target + (ruled.setting - seen.target) * min(1, interval_ns / MINUTE)
    setting = np.where(urgent | np.isnan(gentle), ruled.setting, gentle)
    return ruled._replace(setting=setting, target=setting)


def _sensors(
    config: CoolingConfig, survey: Survey, inlet: Floats, site: Site, time_ns: int
) -> Sensors:
    keys = [
        f"{number} {row}" for number, kind in enumerate(survey.kinds) for row in kind.labels.rows()
    ]
    try:
        jobs = site.jobs(JobQuery(cluster=config.cluster, ended=False))
    except RackloopError:
        jobs = []  # it does without the warning of their starts
    schedule = schedule_by_cluster(jobs, survey.parts.labels, time_ns) if jobs else None
    racks = survey.racks.texts(config.by)
    return Sensors(time_ns, keys, survey.parts.measured[:, 0], racks, inlet, schedule)
