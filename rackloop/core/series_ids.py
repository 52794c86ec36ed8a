"""The two ranges of series ids. Jobs make series without end, so theirs are numbered apart."""

import numpy as np

from rackloop.core.arrays import Ids

JOB_LABEL = "job_id"
FIRST_JOB_SERIES = 1 << 27
# Whoever keeps something for each series that it has met starts anew after so many of jobs.
REMEMBERED_JOB_SERIES = 1 << 20


def count_of_jobs(series: Ids) -> int:
    return int(np.count_nonzero(series >= FIRST_JOB_SERIES))
