"""Backing off."""

import random

_SHORTEST_S = 0.5


class Pauses:
    """Random, so that a fleet that lost its agent together does not come back together."""

    def __init__(self, longest_s: float) -> None:
        self._longest_s = longest_s
        self._bound_s = 0.0

    def longer(self) -> float:
        return self._below(min(max(2 * self._bound_s, _SHORTEST_S), self._longest_s))

    def shorter(self) -> float:
        return self._below(self._bound_s / 2)

    def reset(self) -> None:
        self._bound_s = 0.0

    def _below(self, bound_s: float) -> float:
        self._bound_s = bound_s
        return random.uniform(bound_s / 4, bound_s)
