"""Whether Slurm makes new jobs wait for the loop, as deploy/slurm/job_submit.lua has it do."""

from collections.abc import Mapping

from rackloop.controllers.scheduling.config import AdmissionConfig
from rackloop.controllers.scheduling.observation import Observation
from rackloop.controllers.scheduling.queue import Queue
from rackloop.core.clock import SECOND
from rackloop.core.jobs import parent_id
from rackloop.core.timetext import format_duration

_ROUNDING_NS = SECOND  # Slurm tells whole seconds
_REMEDY = (
    "so jobs can start before the loop has seen them and pass the budget; install "
    "deploy/slurm/job_submit.lua, with a delay of over {}"
)


class SubmitPlugin:
    """Slurm's config does not tell what a site's script does, so the newest jobs go before it."""

    def __init__(self, config: AdmissionConfig) -> None:
        self._config = config
        self._newest_ns = 0  # the latest submission that has been looked at
        self._delays: bool | None = None
        self._remedy = _REMEDY.format(format_duration(config.interval))

    def watch(self, queue: Queue, seen: Observation) -> None:
        """Only new jobs tell: holding and letting go move the time from which one may start."""
        entries, since_ns = [*queue.waiting, *queue.running], self._newest_ns
        new = [entry for entry in entries if (entry.job.submit_ns or 0) > since_ns]
        if not new:
            return
        self._newest_ns = max(entry.job.submit_ns or 0 for entry in new)
        governed = {job.key for job in seen.waiting} | {parent_id(it.id) for it in seen.running}
        waits = sorted(
            (submit_ns, entry.begin_ns - submit_ns)
            for entry in new
            if (submit_ns := entry.job.submit_ns)
            and 0 <= entry.begin_ns - submit_ns <= self._config.look_ahead_ns + _ROUNDING_NS
            and parent_id(entry.job.id) in governed
        )
        if waits:  # at the first look, older jobs may be from before the plugin
            least_ns = min(ns for _, ns in waits) if since_ns else waits[-1][1]
            self._delays = least_ns > max(self._config.interval - 2 * _ROUNDING_NS, _ROUNDING_NS)

    def lack(self, settings: Mapping[str, str]) -> str:
        """What is wrong, if anything."""
        if self._delays:
            return ""
        if "lua" not in settings.get("JobSubmitPlugins", ""):
            return f"Slurm's JobSubmitPlugins lacks lua, {self._remedy}"
        return "" if self._delays is None else f"the newest jobs were not delayed, {self._remedy}"
