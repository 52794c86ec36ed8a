"""One fault of each kind. `python -m benchmarks.faults` runs them all."""

from tests.fleet import faults
from tests.fleet.fleet import Fleet


def test_a_fleet_loses_nothing_through_faults(tmp_path):
    with Fleet(tmp_path, restartable=False) as fleet:
        faults.run(fleet, faults.SHORT, print)
        assert fleet.answers_checked
