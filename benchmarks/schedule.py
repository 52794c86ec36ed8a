"""Admission against tokens at rated power on the simulated machine, and the time of a period.

python -m benchmarks.schedule [--seeds COUNT] [PART...]
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.power import heading, row, spread
from rackloop.collectors.slurm.commands import Commands
from rackloop.collectors.slurm.config import SlurmConfig
from rackloop.controllers.scheduling.config import AdmissionConfig
from rackloop.controllers.scheduling.loop import AdmissionLoop
from rackloop.controllers.scheduling.slurm_queue import FIELDS, read_families
from rackloop.core.batch import Batch
from rackloop.core.clock import HOUR, SECOND
from rackloop.core.garbage import collect_seldom
from rackloop.core.jobs import Job
from rackloop.core.samples import Samples
from rackloop.core.series import series_key
from rackloop.simulator.schedule_run import SUBMIT_DELAY_S, Trial, run_schedule
from tests.analytics.local_agent import local_agent
from tests.controllers.guard_rig import MemoryAgent, order

NODES, QUEUED, RUNNING = 10_000, 20_000, 2_000


def compare(title, trials, variants):
    rated = [run_schedule("rated", trial) for trial in trials]
    rows = {"rated": rated}
    for name, changes in variants.items():
        rows[name] = [run_schedule("predicted", replace(it, **changes)) for it in trials]
    for name, results in rows.items():
        gains = [
            100 * (a.throughput / b.throughput - 1) for a, b in zip(results, rated, strict=True)
        ]
        row(
            title,
            name,
            f"{np.mean([it.throughput for it in results]):.3f}",
            "" if results is rated else f"{spread(gains, 1)}, least {min(gains):.1f}",
            f"{sum(it.seconds_over_budget for it in results):.0f}",
            f"{max(it.drawn.max() for it in results):.3f}",
            f"{np.mean([it.waits_s.mean() for it in results]) / 60:.0f}",
            f"{np.mean([it.waits_s.max() for it in results]) / 60:.0f}",
        )


def work(seeds):
    """Seeds from 1000 up were used for tuning."""
    print("Simulated. Waits are in minutes.")
    heading("budget, load", "policy", "throughput", "gain, %", "s over", "peak", "wait", "longest")
    trials, usual = [Trial(seed=seed) for seed in range(1, seeds + 1)], {"predicted": {}}
    compare("60%, 0.8", trials, usual | {"without the plugin": {"submit_delay_s": 0}})
    for budget, load in ((0.45, 0.8), (0.75, 1.0), (0.6, 0.5)):
        own = [replace(it, budget=budget, load=load) for it in trials[: max(seeds // 4, 2)]]
        compare(f"{budget:.0%}, {load}", own, usual)


class Recorded(Commands):
    """Gives the text of a large cluster's squeue and scontrol, and takes holds."""

    def __init__(self, now_s):
        super().__init__(SlurmConfig())
        random = np.random.default_rng(1)
        self.jobs, self.slurm_s = {}, 0
        for number in range(RUNNING + QUEUED):
            runs, size = number < RUNNING, 3 if number < RUNNING else 2 ** random.integers(6)
            self.jobs[str(number)] = dict.fromkeys(FIELDS, "(null)") | {
                **dict.fromkeys(("JobID", "JobArrayID", "PriorityLong"), str(number)),
                **dict.fromkeys(("StartTime", "EligibleTime"), str(now_s - number)),
                "SubmitTime": str(now_s - number - SUBMIT_DELAY_S),
                "State": "RUNNING" if runs else "PENDING",
                "NodeList": f"n[{3 * number:05}-{3 * number + 2:05}]" if runs else "",
                "NumNodes": str(size),
                "tres-alloc": f"cpu={64 * size},node={size}",
                "TimeLimit": f"{random.integers(1, 24)}:00:00",
                "Cluster": "c",
                "Partition": f"p{number % 4}",
                "UserName": f"u{number % 300}",
                "Name": f"app{number % 70}_{number % 900}",
            }

    def run(self, name, *arguments):
        began = time.process_time()
        answer = self._queue(arguments) if name == "squeue" else self._control(arguments)
        self.slurm_s += time.process_time() - began
        return answer.encode()

    def _queue(self, arguments):
        given = dict(each.partition("=")[::2] for each in arguments)
        fields, marks = zip(*(it.split(":0") for it in given["--Format"].split(",")), strict=True)
        ids = dict.fromkeys(given["--jobs"].split(",")) if "--jobs" in given else self.jobs
        jobs = (job for id in ids if (job := self.jobs[id])["State"] in given["--states"])
        return "".join(marks[0].join(map(job.get, fields)) + f"{marks[0]}\n" for job in jobs)

    def _control(self, arguments):
        if arguments[0] == "update" and arguments[1].startswith("JobId="):
            for id in arguments[1].removeprefix("JobId=").split(","):
                self.jobs[id]["EligibleTime"] = arguments[2].removeprefix("StartTime=uts")
        if "nodes" not in arguments:
            return "ClusterName = c\nJobSubmitPlugins = lua\n"
        return "".join(
            f"NodeName=n{n:05} CPUTot=64 AvailableFeatures=a Gres=(null) RealMemory=1 Weight=1 "
            f"State={'ALLOCATED' if n < 3 * RUNNING else 'IDLE'} Partitions=p{n % 4}\n"
            for n in range(NODES)
        )


class Prompt(AdmissionLoop):
    def await_starts(self, held, patience_s):
        """One glance, as if those that were let go had started by then."""
        read_families(self._commands, held)
        return True


def speed(_):
    """Whole periods of the armed loop in its guard, on a real store, less the time of Slurm."""
    collect_seldom()
    config = AdmissionConfig(
        hosts=f"n[00000-{NODES - 1:05}]", idle_watts=100, rated_watts=500, budget_watts=3.3e6
    )
    keys = [series_key("signal:power_watts", {"host": host}) for host in config.nodes()]
    watts = np.where(np.arange(NODES) < 3 * RUNNING, 400.0, 100.0)
    with tempfile.TemporaryDirectory() as folder, local_agent(Path(folder)) as store:
        agent, slurm = MemoryAgent(store), Recorded(int(time.time()))
        agent.time_ns = now_ns = time.time_ns()
        agent.job_table = [
            Job(
                id=str(n),
                cluster="c",
                start_ns=now_ns - HOUR - n * SECOND,
                end_ns=now_ns - n * SECOND,
                name=f"app{n % 70}_{n % 900}",
                user=f"u{n % 300}",
                partition=f"p{n % 4}",
                node_count=1,
                scheduler_energy_joules=3600.0 * (250 + 3 * (n % 70)),
            )
            for n in range(4000)
        ]
        guard, seconds = agent.guard(Prompt(config, slurm)), []
        guard.tick()
        assert order(guard, "arm").outcome == "done"
        for _ in range(15):
            agent.advance(1)
            times = np.full(NODES, agent.time_ns)
            store.write(Batch(keys, Samples.of(np.arange(NODES), times, watts)))
            began, slurm.slurm_s = time.process_time(), 0
            guard.tick(agent.time_ns)
            seconds.append(time.process_time() - began - slurm.slurm_s)
            assert not guard.error and not guard.faults, (
                guard.error,
                list(guard.faults.items())[:1],
            )
    heading("CPU time of a period", "while it holds 2,100 more jobs", "once they are held")
    row(
        f"{NODES:,} nodes, {QUEUED:,} queued jobs",
        *(f"{np.median(it):.2f} s" for it in (seconds[:9], seconds[10:])),
    )


def main():
    parts = {part.__name__: part for part in (work, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options.seeds)


if __name__ == "__main__":
    main()
