"""Who may add series to a store that is full. A new alert is a new series, so alerts stop last."""

import numpy as np

from rackloop.core.arrays import Mask
from rackloop.core.keys import Keys

_OWN_NAMES = (b"ALERTS\0", b"rackloop_")


def fitting(keys: Keys, unknown: Mask, size: int, max_series: int) -> Mask:
    """Those of the unknown keys that a catalogue of that size takes."""
    if size + np.count_nonzero(unknown) <= max_series:
        return unknown
    fits = np.zeros_like(unknown)
    text, offsets = keys.text.tobytes(), keys.offsets.tolist()
    for row in np.flatnonzero(unknown).tolist():
        is_own = text.startswith(_OWN_NAMES, offsets[row], offsets[row + 1])
        if size < max_series + is_own * (max_series // 10):
            fits[row], size = True, size + 1
    return fits
