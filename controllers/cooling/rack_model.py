"""A model of racks, learned from their sensors: a part is as warm as its water, plus its rise."""

import zlib
from typing import NamedTuple

import numpy as np

from rackloop.controllers.cooling.learning import JobHeat, Lag, Memory
from rackloop.controllers.cooling.lessons import Lessons
from rackloop.controllers.cooling.observation import NO_JOB, Observation, Schedule, Sensors
from rackloop.core.arrays import Floats, Ints, Mask
from rackloop.core.clock import SECOND

_WATER_LAG_S, _PART_LAG_S = 90, 30  # until they are learned
_NOISE = 1.8  # degrees; a larger change of a reading is one of load
_SMOOTHING_S = 600
_OFFSET_S = 900
_MOST_OFFSET = 5
_PEAK_MEMORY_S = 86_400
_LESSON_S = 300
_WARMING_LAGS = 3  # after so many of its lags, a part shows what a new job does to it
_NOTICE_LAGS = (
    0.15  # cooling begins so many lags, and a period, before a start; haste does the rest
)
# A job in a cool phase may return to a hot one unannounced. It is taken to be no more than so
# many degrees below its peak, and the peak is forgotten by a degree in so many seconds.
_RELAPSE, _RELAPSE_S = 6, 400
_PEAK = slice(3, 4)  # among a part's numbers


class Outlook(NamedTuple):
    seconds: float  # since the last one
    # One row a component: degrees above its water. NaN if it has no reading.
    rise: Floats
    coming_rise: Floats  # with the jobs for which it is time to cool
    # One row a rack.
    water: Floats  # the inlet as the parts feel it; NaN if neither it nor a setting is known
    offset: Floats  # of the inlet over its setting, once it has settled
    water_lag_s: Floats  # from the setting to the inlet
    part_lag_s: Floats  # from the inlet to the parts


class RackModel:
    def __init__(self) -> None:
        self._water_lag, self._part_lag = Lag(_WATER_LAG_S), Lag(_PART_LAG_S)
        self._racks, self._parts = Memory(3), Memory(7)
        self._heat = JobHeat()
        self._now_s = self._lesson_s = -np.inf
        self._restored_s = np.inf  # when the restored lessons were made, until the next update

    def lessons(self) -> Lessons:
        (racks, water), (_, part) = self._water_lag.errors(), self._part_lag.errors()
        of_jobs = self._heat.kinds, self._heat.table
        return Lessons(racks, water, part, *self._parts.known(_PEAK), *of_jobs, self._now_s)

    def restore(self, lessons: Lessons) -> None:
        """Those of a rack or a part that is no more are never asked for."""
        self._water_lag.restore(lessons.racks, lessons.water_errors)
        self._part_lag.restore(lessons.racks, lessons.part_errors)
        self._parts.restore(lessons.parts, _PEAK, lessons.peaks)
        self._heat.kinds, self._heat.table = lessons.kinds, lessons.heat
        self._restored_s = lessons.time_s

    def update(self, seen: Observation, sensors: Sensors) -> Outlook:
        now_s = sensors.time_ns / SECOND
        if now_s > self._restored_s:  # old peaks stay, since they only make it cool earlier
            self._water_lag.pause(now_s - self._restored_s)
            self._part_lag.pause(now_s - self._restored_s)
        self._restored_s = np.inf
        # After a long pause, or a step back of the clock, everything has settled.
        seconds = min(now_s - self._now_s, _OFFSET_S) if now_s > self._now_s else _OFFSET_S
        self._now_s = now_s
        reading, rise, steady_s, peak, *of_jobs = self._parts.of(sensors.keys)
        measured = _finite(sensors.measured)
        water, offset, *lags_s = self._water(seen, sensors, measured - reading, seconds)
        reading[:] = measured

        latest = measured - water[seen.rack]
        steady = _smooth(rise, steady_s, latest, seen, seconds)
        peak *= np.exp(-seconds / _PEAK_MEMORY_S)
        np.fmax(peak, np.where(steady, rise, np.nan), out=peak)  # one wild reading is no peak
        outlook = Outlook(seconds, rise.copy(), rise.copy(), water, offset, *lags_s)
        if sensors.schedule:
            self._foresee(seen, sensors, sensors.schedule, outlook, peak, of_jobs)
        return outlook

    def _water(
        self, seen: Observation, sensors: Sensors, change: Floats, seconds: float
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """`change` is that of each component's reading."""
        racks, measured = sensors.racks, _finite(sensors.inlet)
        reading, inlet, offset = self._racks.of(racks)
        setting = np.where(np.isnan(seen.setting) & np.isnan(measured), seen.target, seen.setting)
        water_lag_s, modelled = self._water_lag.follow(
            racks, setting, setting, measured - reading, seconds
        )
        reading[:] = measured

        offset[:] = np.nan_to_num(offset)
        if seconds < _OFFSET_S:
            offset += seconds / _OFFSET_S * np.nan_to_num(measured - modelled - offset)
        offset.clip(-_MOST_OFFSET, _MOST_OFFSET, out=offset)
        now = np.where(np.isnan(measured), modelled + offset, measured)
        before = np.where(np.isnan(inlet), now, inlet)
        inlet[:] = now

        # Parts whose load has changed are left out: that would be taken for the water's work.
        moved = (now - before)[seen.rack]
        calm = np.abs(change - moved / 2) < _NOISE + np.abs(moved)
        total = np.bincount(seen.rack, np.where(calm, change, 0), len(racks))
        with np.errstate(invalid="ignore"):
            common = total / np.bincount(seen.rack, calm, len(racks))
        part_lag_s, water = self._part_lag.follow(racks, before, now, common, seconds)
        return water, offset.copy(), water_lag_s, part_lag_s

    def _foresee(
        self,
        seen: Observation,
        sensors: Sensors,
        schedule: Schedule,
        outlook: Outlook,
        peak: Floats,
        of_jobs: list[Floats],
    ) -> None:
        """Learns from the running jobs, and raises `outlook.coming_rise`."""
        (kind, changed_s, job_peak), rise = of_jobs, outlook.rise
        changed_s[schedule.running != kind] = self._now_s
        changed_s[np.isnan(kind)] = -np.inf
        kind[:] = schedule.running
        busy = schedule.running != NO_JOB
        warming = busy & (self._now_s - changed_s < _WARMING_LAGS * outlook.part_lag_s[seen.rack])
        settled = busy & ~warming

        if not 0 <= self._now_s - self._lesson_s < _LESSON_S:
            self._lesson_s = self._now_s
            rows = np.flatnonzero(settled & (rise > 0) & (rise <= peak))
            kinds = _kinds(seen, sensors, schedule.running, rows)
            self._heat.learn(kinds, rise[rows] / peak[rows], self._now_s)

        faded = job_peak - outlook.seconds / _RELAPSE_S
        job_peak[:] = np.where(settled, np.fmax(faded, np.minimum(rise, peak)), np.nan)
        expected = job_peak - _RELAPSE
        notice_s = outlook.seconds + _NOTICE_LAGS * (outlook.water_lag_s + outlook.part_lag_s)
        soon = schedule.starts_in_s <= notice_s[seen.rack]
        rows = np.flatnonzero(soon | warming)
        kinds = _kinds(seen, sensors, np.where(soon, schedule.coming, schedule.running), rows)
        expected[rows] = peak[rows] * self._heat.share(kinds)
        np.copyto(outlook.coming_rise, expected, where=expected > rise)


def _smooth(
    rise: Floats, steady_s: Floats, latest: Floats, seen: Observation, seconds: float
) -> Mask:
    """Moves `rise` towards `latest`: at once where the load has changed. Says where it has not."""
    step = latest - rise
    steady = np.abs(step) < _NOISE
    steady_s[:] = np.where(steady, steady_s + seconds, 0)
    # What a rack's parts share, such as a weakening pump, is clear from fewer readings.
    counts = np.bincount(seen.rack, steady, len(seen.components)).clip(1)
    shared = np.bincount(seen.rack, np.where(steady, step, 0), len(counts)) / counts
    shared = (shared * seconds / (seconds + _SMOOTHING_S / np.sqrt(counts)))[seen.rack]
    weight = seconds / (seconds + np.minimum(steady_s / 2, _SMOOTHING_S))
    rise[:] = np.where(steady, rise + shared + weight * (step - shared), latest)
    return steady


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _kinds(seen: Observation, sensors: Sensors, kinds: Ints, rows: Ints) -> Ints:
    """A job is learned anew for each rack and each kind of part, known by its threshold."""
    racks = np.array(
        [zlib.crc32(rack.encode(errors="replace")) for rack in sensors.racks], np.int64
    )
    hot = seen.hot[rows].astype(np.float64).view(np.int64)
    return (racks[seen.rack[rows]] << 31) ^ kinds[rows] ^ hot
