"""The life of alerts: from readings that raise or clear them to pending, firing and resolved."""

from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Ints, Mask
from rackloop.core.series import NAME

ALERTS = "ALERTS"
FIRING = {NAME: ALERTS, "alertstate": "firing"}


class Evidence(NamedTuple):
    """One row an alert, one column a step. Without a reading, all three are false."""

    bad: Mask  # starts an alert, and lets a pending one fire
    good: Mask  # ends a pending alert
    clear: Mask  # ends a firing alert


class Alerts(NamedTuple):
    """One row an alert: a single state, or one column a step."""

    pending: Mask
    firing: Mask
    since_ns: Ints  # when it became pending


def follow(state: Alerts, evidence: Evidence, times_ns: Ints, wait_ns: Ints) -> Alerts:
    """The state after each step. An alert fires once it has been bad for its `wait_ns`."""
    pending, firing, since_ns = state
    states = []
    for time_ns, bad, good, clear in zip(times_ns, *(mask.T for mask in evidence), strict=True):
        starts = bad & ~pending & ~firing
        since_ns = np.where(starts, time_ns, since_ns)
        pending = pending & ~good | starts
        firing = firing & ~clear | pending & bad & (time_ns - since_ns >= wait_ns)
        pending = pending & ~firing
        states.append((pending, firing, since_ns))
    return Alerts(*(np.stack(columns, axis=1) for columns in zip(*states, strict=True)))
