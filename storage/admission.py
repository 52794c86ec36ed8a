"""Deciding which samples of a batch the store takes."""

from collections.abc import Callable

import numpy as np

from rackloop.core.batch import Batch
from rackloop.core.causes import Cause
from rackloop.core.clock import EARLIEST
from rackloop.core.keys import Keys
from rackloop.core.limits import FUTURE_NS
from rackloop.core.receipt import Receipt, Refusal
from rackloop.core.samples import Samples
from rackloop.core.series import format_series, key_labels
from rackloop.core.timetext import format_time
from rackloop.storage.catalogue import Catalogue

_EXAMPLE_BYTES = 200


def admit_batch(
    batch: Batch, host: str, catalogue: Catalogue, now_ns: int, oldest_ns: int
) -> tuple[Samples, Receipt]:
    registered = catalogue.register(Keys.of(batch.keys), host)
    samples = batch.samples._replace(series=registered[batch.samples.series])
    return admit(samples, lambda row: batch.keys[batch.samples.series[row]], now_ns, oldest_ns)


def admit(
    samples: Samples, key_of: Callable[[int], bytes], now_ns: int, oldest_ns: int
) -> tuple[Samples, Receipt]:
    """`samples.series` are the catalogue's answers; `key_of` a row names it in a refusal."""
    series, times = samples.series, samples.times
    newest_ns = now_ns + FUTURE_NS
    if not len(times) or (
        series.min() >= 0 and oldest_ns <= times.min() <= times.max() <= newest_ns
    ):
        return samples, Receipt(stored=samples.size)
    causes = np.select(
        [series < 0, times > newest_ns, times < EARLIEST, times < oldest_ns],
        [-series, Cause.IN_THE_FUTURE, Cause.TIME_OUT_OF_RANGE, Cause.PAST_RETENTION],
    )
    receipt = Receipt()
    found = np.unique(causes, return_index=True, return_counts=True)
    for code, row, count in zip(*(column.tolist() for column in found), strict=True):
        if not code:
            receipt.stored = count
            continue
        cause = Cause(code)
        name = format_series(key_labels(key_of(row)[:_EXAMPLE_BYTES]))
        example = f"{name} at {format_time(int(times[row]))}"
        others = f" and {count - 1} more" if count > 1 else ""
        receipt.refused[cause.label] = count
        receipt.refusals.append(Refusal(cause.label, f"{cause.explanation}: {example}{others}"))
    return samples.take(causes == 0), receipt
