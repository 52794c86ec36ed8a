"""Telling when a rack's cooling is lost, and when it is back."""

import itertools
from collections.abc import Iterable, Sequence

from rackloop.core.arrays import Mask


class Losses:
    """Trouble must last for `patience_ns` to count, unless it is sure, and so must its end."""

    def __init__(self, patience_ns: int, lost: Iterable[str] = ()) -> None:
        self.lost = set(lost)
        self._patience_ns = patience_ns
        self._differs_since_ns: dict[str, int] = {}

    def update(
        self, time_ns: int, racks: Sequence[str], armed: Mask, troubled: Mask, is_sure: Mask
    ) -> None:
        self.lost.update(itertools.compress(racks, is_sure))
        judged = {
            rack: bool(bad) for rack, own, bad in zip(racks, armed, troubled, strict=True) if own
        }
        self.lost &= judged.keys()
        since_ns = {
            rack: min(self._differs_since_ns.get(rack, time_ns), time_ns)  # the clock may go back
            for rack, bad in judged.items()
            if bad != (rack in self.lost)
        }
        turned = {rack for rack, at_ns in since_ns.items() if time_ns - at_ns >= self._patience_ns}
        self.lost ^= turned
        self._differs_since_ns = {rack: at for rack, at in since_ns.items() if rack not in turned}
