"""Prometheus's own test scripts. `pytest -s` prints the counts."""

import pytest

from tests.promql.script import run_script
from tests.shared_data import shared

# Cases passed, and cases that need native histograms or an experimental feature. Exact, so that
# no case can slip from the first count into the second.
COUNTS = {
    "aggregators": (122, 34),
    "at_modifier": (45, 0),
    "collision": (2, 0),
    "duration_expression": (8, 21),
    "functions": (239, 123),
    "histograms": (56, 60),
    "limit": (0, 37),
    "literals": (20, 0),
    "name_label_dropping": (20, 0),
    "native_histograms": (0, 320),
    "operators": (133, 72),
    "range_queries": (8, 0),
    "selectors": (31, 0),
    "staleness": (17, 0),
    "subquery": (32, 2),
    "trig_functions": (19, 0),
    "type_and_unit": (58, 0),
}
FOLDER = "promqltest/v3.5.5/testdata"


def test_every_script_is_run():
    assert {path.stem for path in shared(FOLDER).glob("*.test")} == set(COUNTS)


@pytest.mark.parametrize("name", COUNTS)
def test_script(name, fresh_store):
    outcome = run_script(shared(f"{FOLDER}/{name}.test").read_text(), fresh_store)
    print(
        f"\n{name}: {outcome.passed} passed, {len(outcome.failures)} failed, "
        f"{outcome.unsupported} unsupported"
    )
    assert not outcome.failures, "\n".join(outcome.failures)
    assert (outcome.passed, outcome.unsupported) == COUNTS[name]
