"""What a fitted estimator offers an operator, which has many units and no frames."""

from typing import Protocol

from rackloop.core.arrays import Floats


class Fitted(Protocol):
    sensors_: list[str]  # the columns that it was fitted on
    step_ns_: int  # between their rows
    rows_needed_: int  # an output depends on its own row and on this many less one before it

    def outputs(self, readings: Floats, count: int) -> dict[str, Floats]:
        """Each of shape (units, count), for the last `count` rows; NaN where there is no answer.

        `readings` has the shape (units, rows, sensors), with NaN for a missing one. The methods
        that take frames call this too.
        """

    def require_sound(self) -> None:
        """Raises unless what it has learnt fits together. For one that was stored, before use."""
