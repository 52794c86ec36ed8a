"""Numbered sensors that come and go, late data, and a record of all that the agent acknowledged."""

from collections import defaultdict

import numpy as np

from rackloop.core.batch import Batch
from rackloop.core.clock import DAY, LATEST, SECOND
from rackloop.core.samples import Samples
from rackloop.core.series import series_key

STEADY, CHURNING, IMPORTED = "soak_steady", "soak_churning", "soak_imported"
OF_JOBS = "soak_of_jobs"
JOB_SENSORS = 50  # of each job
FIRST_JOB = 1_000_000  # above the ids of the simulated queue


class Traffic:
    """Every value differs, so that a sample which an earlier write wins is found too."""

    def __init__(self, agent, steady, churning):
        self._agent, self._steady, self._churning = agent, steady, churning
        self._random = np.random.default_rng(1)
        self._acknowledged = defaultdict(list)
        self.first_churning = 0  # the sensors before it are gone
        self.job_series = 0
        self.written = 0

    def tick(self, times, replaced):
        """Readings of every sensor, after `replaced` of them have given way to new ones."""
        self.first_churning += replaced
        self._write(STEADY, np.arange(self._steady), times)
        self._write(CHURNING, self.first_churning + np.arange(self._churning), times)

    def late(self, now_ns, most_ns, grain_ns):
        """Out of order, and partly at times that have a sample already."""
        times = now_ns - self._random.integers(0, most_ns, 5)
        sensors = self._random.choice(self._steady, 20, replace=False)
        self._write(STEADY, sensors, times // grain_ns * grain_ns)

    def start_jobs(self, times, jobs):
        """Readings of so many new jobs, and the last of those that started before them."""
        new = jobs * JOB_SENSORS
        self._write(OF_JOBS, np.arange(max(0, self.job_series - new), self.job_series + new), times)
        self.job_series += new

    def late_for_a_job(self, now_ns, most_ns, grain_ns, among=None):
        """For one of the last so many, or any. Its series must be found, and not made again."""
        jobs = self.job_series // JOB_SENSORS
        first = (jobs - 1 - self._random.integers(min(jobs, among or jobs))) * JOB_SENSORS
        times = now_ns - self._random.integers(0, most_ns, 2)
        self._write(OF_JOBS, first + np.arange(JOB_SENSORS), times // grain_ns * grain_ns)

    def import_again(self, end_ns):
        """A million samples of more than a day ago, which is enough to have them sealed."""
        self._write(IMPORTED, np.arange(260), end_ns - DAY - np.arange(4000, 0, -1) * 10 * SECOND)

    def _write(self, metric, sensors, times):
        rows = np.tile(np.arange(len(sensors)), len(times))
        times = np.repeat(times, len(sensors))
        values = self.written + np.arange(len(rows), dtype=np.float64)
        keys = [series_key(metric, _labels(metric, sensor)) for sensor in sensors.tolist()]
        receipt = self._agent.write(Batch(keys, Samples.of(rows, times, values)))
        assert receipt.stored == len(rows), receipt
        self.written += len(rows)
        self._acknowledged[metric].append((sensors[rows], times, values))

    def expected(self, metric):
        """Sensors, times and values, sorted, with the last write to each time."""
        sensors, times, values = map(np.concatenate, zip(*self._acknowledged[metric], strict=True))
        order = np.lexsort((values, times, sensors))
        sensors, times, values = sensors[order], times[order], values[order]
        is_last = np.append((np.diff(sensors) != 0) | (np.diff(times) != 0), True)
        self._acknowledged[metric] = [(sensors[is_last], times[is_last], values[is_last])]
        return self._acknowledged[metric][0]

    def forget(self, until_ns):
        for metric in self._acknowledged:
            columns = self.expected(metric)
            self._acknowledged[metric] = [[column[columns[1] > until_ns] for column in columns]]

    def compare(self, since_ns=0):
        """Returns how many samples the agent has from then on: exactly the expected ones."""
        count = 0
        for metric in list(self._acknowledged):
            found = self._agent.readings(metric, since_ns, LATEST)
            sensors = np.repeat(_sensors(metric, found.labels), np.diff(found.offsets))
            order = np.lexsort((found.times, sensors))
            expected = self.expected(metric)
            for column, wanted in zip((sensors, found.times, found.values), expected, strict=True):
                wanted = wanted[expected[1] >= since_ns]
                np.testing.assert_array_equal(column[order], wanted, metric)
            count += len(order)
        return count


def _labels(metric, sensor):
    if metric != OF_JOBS:
        return {"sensor": str(sensor)}
    job, own = divmod(sensor, JOB_SENSORS)
    return {"job_id": str(FIRST_JOB + job), "sensor": str(own)}


def _sensors(metric, labels):
    sensors = np.array(labels.texts("sensor"), np.int64)
    if metric == OF_JOBS:
        sensors += (np.array(labels.texts("job_id"), np.int64) - FIRST_JOB) * JOB_SENSORS
    return sensors
