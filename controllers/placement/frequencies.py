"""The CPU frequency at which a run was held, read from its first node."""

import numpy as np

from rackloop.analytics import grids
from rackloop.analytics.expression_text import write
from rackloop.core import hostlists
from rackloop.core.clock import MILLISECOND
from rackloop.core.grid import Querier, Steps
from rackloop.core.jobs import Job
from rackloop.core.labels import Matcher
from rackloop.storage.promql.parse import parse
from rackloop.storage.promql.rewriting import push_down

_LOOKS = 5


def frequency_of(querier: Querier, expression: str, job: Job) -> float | None:
    """The median of a few looks, none at its very start or end."""
    if not (job.nodes and job.start_ns and job.end_ns and (hosts := hostlists.expand(job.nodes))):
        return None
    step_ns = max((job.end_ns - job.start_ns) // (_LOOKS + 1), MILLISECOND)
    narrowed = write(push_down(parse(expression), Matcher("host", "=", hosts[0])))
    # Never so far back that it finds the setting of the job before.
    grid = querier.grid(narrowed, Steps(job.start_ns + step_ns, step_ns, _LOOKS), step_ns)
    codes, names = grid.labels.column("host")
    own = np.array([names[code] == hosts[0] for code in codes.tolist()], np.bool_)
    if (
        job.cluster
        and (labelled := own & grids.having(grid.labels, {"cluster": job.cluster})).any()
    ):
        own = labelled
    elif len(set(grid.labels.column("cluster").codes[own].tolist())) > 1:
        return None  # of namesakes, none of which is known to be the job's
    hertz = grid.values[own][grid.present[own]]
    hertz = np.sort(hertz[np.isfinite(hertz) & (hertz > 0)])
    return float(hertz[len(hertz) // 2]) if len(hertz) else None
