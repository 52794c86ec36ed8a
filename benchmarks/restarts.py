"""What a restart costs the policies that learn, on the simulated machine."""

from dataclasses import replace

import numpy as np

from benchmarks.cooling import EXCESS, FIRST_SEED, INLET, PREDICTIVE, trial_of
from benchmarks.power import heading, row
from rackloop.controllers.cooling.lessons import Lessons
from rackloop.controllers.power.policies import POLICIES
from rackloop.simulator.cooling_run import Aim
from rackloop.simulator.plant import Physics
from rackloop.simulator.power_run import PERIOD_S, Trial, run_power
from rackloop.simulator.rack_history import record

SEEDS, LIFE_S = range(6), 3600


class Restarting:
    def __init__(self, make, periods, hand_over=lambda old, new: None):
        self._make, self._periods, self._hand_over = make, periods, hand_over
        self._policy, self._done = make(), 0
        self.reasons = self._policy.reasons

    def decide(self, observation):
        self._done += 1
        if self._done % self._periods == 0:
            old, self._policy = self._policy, self._make()
            self._hand_over(old, self._policy)
        return self._policy.decide(observation)


def through_the_store(old, new):
    new.model.restore(Lessons.decode(old.model.lessons().encode()))


def cooling():
    trial = trial_of([record(FIRST_SEED + seed, 12) for seed in SEEDS], Physics(), None)
    make, periods = PREDICTIVE.make, LIFE_S // PREDICTIVE.period_s
    heading("predictive", "avoidable degree-minutes", "mean inlet")
    for title, own in {
        "no restart": make,
        "each hour, from nothing": lambda: Restarting(make, periods),
        "each hour, from its lessons": lambda: Restarting(make, periods, through_the_store),
    }.items():
        figures = trial.run(replace(PREDICTIVE, make=own), [Aim(68, 0.5)]).figures()
        row(title, f"{figures[EXCESS].mean():.1f}", f"{figures[INLET].mean():.2f}")


def power():
    heading("learned", "throughput")
    for title, periods in {"no restart": np.inf, "each hour": LIFE_S // PERIOD_S}.items():
        results = [
            run_power("learned", Trial(seed=1 + seed), Restarting(POLICIES["learned"], periods))
            for seed in SEEDS
        ]
        row(title, f"{np.mean([each.throughput for each in results]):.4f}")


if __name__ == "__main__":
    cooling()
    power()
