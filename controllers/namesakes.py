"""Which series and jobs are of a loop's own nodes, where clusters share the names of nodes."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rackloop.analytics import grids
from rackloop.core.grid import Grid, Querier
from rackloop.core.hostlists import expand
from rackloop.core.job_queries import JobQuery
from rackloop.core.jobs import Job
from rackloop.core.labels import LabelTable

CAUSE = "choice of nodes"  # under which a loop reports its doubt


class Records(Querier, Protocol):
    def jobs(self, query: JobQuery) -> list[Job]: ...


class Own(NamedTuple):
    """Whose series count. Among the names of clusters, "" stands for those without the label."""

    cluster: str | None = None  # as the config gives it; no other name counts then
    others: frozenset[str] = frozenset()  # known to be another cluster, or in doubt
    labels: frozenset[str] = frozenset()  # that series of the loop's hosts bear
    doubt: str = ""  # why the loop's nodes cannot be told from their namesakes

    def counts(self, name: str) -> bool:
        return name not in self.others and (not self.cluster or name in ("", self.cluster))

    def may_share_racks(self, name: str) -> bool:
        """Whether a rack of that cluster may be one of the loop's. In doubt it is."""
        if not name or self.doubt:
            return True
        own = set(filter(self.counts, self.labels))
        return self.counts(name) and (not own or not own.isdisjoint(("", name)))

    def series(self, grid: Grid) -> Grid:
        codes, names = grid.labels.column("cluster")
        return grids.take(grid, np.array(list(map(self.counts, names)))[codes])


def own_by_config(
    cluster: str | None, hosts: Container[str], series: LabelTable, jobs: Sequence[Job] = ()
) -> Own:
    """`series` has one for each node, and `jobs` are the running ones.

    A label that is no job's cluster may be another name for any, so it is the rival only of labels.
    """
    labels, homes = _homes(hosts, series)
    if cluster:
        has_unlabelled_twin = any(names >= {"", cluster} for names in homes.values())
        return Own(cluster, frozenset([""] * has_unlabelled_twin), labels)
    of_jobs = {job.cluster for job in jobs} - {""}
    if len(of_jobs) > 1 or len(labels) > 1:
        homes = _all_homes(hosts, series)
        for name, nodes in {(job.cluster, job.nodes or "") for job in jobs if job.cluster}:
            for host in expand(nodes):
                if host in hosts:
                    homes[host].add(name)
    rivals = _rivals(homes, labels) | _rivals(homes, of_jobs)
    return _in_doubt(rivals, labels) if rivals else Own(labels=labels)


def own_by_slurm(cluster: str, hosts: Container[str], series: LabelTable, records: Records) -> Own:
    """Of the nodes of the Slurm that has this name in the job table."""
    labels, homes = _homes(hosts, series)
    foreign = frozenset(
        name
        for name in labels - {"", cluster}
        if any(job.cluster == name for job in records.jobs(JobQuery(cluster=name, limit=1)))
    )
    foreign |= {name for names in homes.values() if cluster in names for name in names} - {cluster}
    if rivals := _rivals(homes, labels - foreign):
        unsure = _in_doubt(rivals, labels)
        return unsure._replace(others=unsure.others | foreign)
    return Own(None, foreign, labels)


def spoken(names: Iterable[str]) -> str:
    return " and ".join(name or "a cluster without a label" for name in sorted(names))


def _homes(hosts: Container[str], series: LabelTable) -> tuple[frozenset[str], dict[str, set[str]]]:
    """The clusters that have any of the hosts and, if there are several, those of each host."""
    host_codes, names = series.column("host")
    codes, clusters = series.column("cluster")
    rows = np.array([name in hosts for name in names])[host_codes]
    labels = frozenset(clusters[code] for code in np.unique(codes[rows]).tolist())
    return labels, _all_homes(hosts, series) if len(labels) > 1 else {}


def _all_homes(hosts: Container[str], series: LabelTable) -> dict[str, set[str]]:
    homes = defaultdict(set)
    for host, cluster in zip(series.texts("host"), series.texts("cluster"), strict=True):
        if host in hosts:
            homes[host].add(cluster)
    return homes


def _rivals(homes: Mapping[str, set[str]], among: frozenset[str] | set[str]) -> dict[str, set[str]]:
    """The hosts that several of these clusters have."""
    return {host: both for host, names in homes.items() if len(both := names & among) > 1}


def _in_doubt(rivals: Mapping[str, set[str]], labels: frozenset[str]) -> Own:
    host = min(rivals)
    doubt = f"{spoken(sorted(rivals[host])[:2])} both have a node {host}"
    return Own(None, frozenset().union(*rivals.values()), labels, doubt)
