"""Writing hand-made series to a store."""

import numpy as np

from rackloop.core.batch import Batch
from rackloop.core.clock import SECOND
from rackloop.core.samples import Samples
from rackloop.core.series import NAME, series_key
from rackloop.storage.promql.parse import selector_matchers

START = 1_700_000_000  # seconds


def write(store, series, unit_ns=SECOND, start_ns=START * SECOND):
    """`series` maps a selector to its values by time, counted in units from the start."""
    keys, rows = [], []
    for selector, values in series.items():
        labels = {label: value for label, _, value in selector_matchers(selector)}
        rows += [(len(keys), start_ns + time * unit_ns, value) for time, value in values.items()]
        keys.append(series_key(labels.pop(NAME), labels))
    receipt = store.write(Batch(keys, Samples.of(*map(np.array, zip(*rows, strict=True)))))
    assert receipt.stored == len(rows), receipt
