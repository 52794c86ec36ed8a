import pytest

from rackloop.controllers.scheduling.config import AdmissionConfig
from rackloop.controllers.scheduling.observation import Observation, Waiting
from rackloop.controllers.scheduling.queue import Entry, Queue
from rackloop.controllers.scheduling.submit_plugin import SubmitPlugin
from rackloop.core.clock import SECOND
from rackloop.core.jobs import Job

LUA, NONE = {"JobSubmitPlugins": "require_timelimit,lua"}, {"JobSubmitPlugins": "(null)"}


def watched(*periods, elsewhere=()):
    """Each period has, by the second of a job's submission, how long it had to wait."""
    plugin = SubmitPlugin(AdmissionConfig(hosts="n1", idle_watts=1, rated_watts=2))
    for waits in periods:
        entries = [
            Entry(Job(id=str(at), submit_ns=at * SECOND), begin_ns=(at + wait) * SECOND)
            for at, wait in waits.items()
        ]
        waiting = [Waiting(str(at), 1) for at in waits if at not in elsewhere]
        seen = Observation(0, 0, 0, 0, 0, 0, waiting, [], {})
        plugin.watch(Queue(entries, [], {}, frozenset()), seen)
    return plugin


def test_before_any_job_slurm_s_config_tells():
    assert watched({}).lack(LUA) == ""
    assert "JobSubmitPlugins lacks lua" in watched({}).lack(NONE)


@pytest.mark.parametrize(
    ("periods", "is_missing"),
    [
        ([{1: 0}], True),
        ([{1: 10}], True),  # shorter than the interval
        ([{1: 0, 2: 45}], False),  # it was installed in between
        ([{1: 45}, {1: 45, 2: 0, 3: 45}], True),
        ([{1: 0}, {1: 0, 2: 44}], False),
        ([{1: 0}, {1: 60}], True),  # held, and let go
        ([{1: 0}, {2: 7200}], True),  # its owner's begin time
    ],
)
def test_new_jobs_tell_what_the_site_s_script_does(periods, is_missing):
    assert ("were not delayed" in watched(*periods).lack(LUA)) == is_missing


def test_another_plugin_may_delay_and_other_partitions_need_not():
    assert watched({1: 45}, {2: 0}, elsewhere=[2]).lack(NONE) == ""
