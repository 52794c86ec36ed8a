"""Which job gets which slot."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby, islice, pairwise, repeat, starmap

from rackloop.controllers.mapping.allocation import Node
from rackloop.controllers.mapping.grammar import ALL, EACH, KINDS, LEVELS, Term

_NOUNS = {"node": "node", "numa": "NUMA domain", "slot": "slot"}


class Layout:
    """Making one raises BadInput, which names the term, if the request cannot be met."""

    def __init__(self, terms: Sequence[Term], nodes: Sequence[Node]) -> None:
        self.terms, self.nodes = terms, nodes
        # Where each node and each domain begins among the slots, and where the last ends.
        self._bounds = {
            "node": _bounds(node.domains * node.slots for node in nodes),
            "numa": _bounds(chain.from_iterable(repeat(it.slots, it.domains) for it in nodes)),
        }
        # For each slot, node by node and domain by domain, its job.
        self.jobs: list[int | None] = [None] * self._bounds["node"][-1]
        # Fixed terms go down the slots once between them, so that none is given a shared unit.
        self._fixed_until = 0
        in_turn = sorted(terms, key=lambda term: (KINDS.index(term.kind), LEVELS.index(term.level)))
        for (kind, level), alike in groupby(in_turn, lambda term: (term.kind, term.level)):
            if kind == EACH and level != "slot":
                self._give_one_of_each(list(alike), level)
            elif kind != ALL:
                for term in alike:
                    (self._give_all if kind == EACH else self._give_fixed)(term)
        self._share_the_rest([term for term in in_turn if term.kind == ALL])

    def by_node(self) -> Iterator[tuple[Node, list[int | None]]]:
        """Each node, and the jobs of its slots."""
        for node, (start, stop) in zip(self.nodes, pairwise(self._bounds["node"]), strict=True):
            yield node, self.jobs[start:stop]

    def taken(self) -> Iterator[tuple[int, Node, int]]:
        """For each slot that has a job: the job, the node, and the slot's number on it."""
        for node, jobs in self.by_node():
            for number, job in enumerate(jobs):
                if job is not None:
                    yield job, node, number

    def _give_one_of_each(self, terms: list[Term], level: str) -> None:
        """So far, only the first slots of a unit can have been given."""
        free = [self.jobs[unit.start : unit.stop].count(None) for unit in self._units(level)]
        if (least := min(free)) < len(terms):
            where = self._name(level, self._bounds[level][free.index(least)])
            raise terms[least].failure(f"it needs a slot of {where}, and other terms have them all")
        jobs = [term.job for term in terms]
        for end, count in zip(self._bounds[level][1:], free, strict=True):
            self.jobs[end - count : end - count + len(jobs)] = jobs

    def _give_all(self, term: Term) -> None:
        if taken := len(self.jobs) - self.jobs.count(None):
            raise term.failure(f"it needs every slot, and other terms have {taken:,} of them")
        self.jobs = [term.job] * len(self.jobs)

    def _give_fixed(self, term: Term) -> None:
        if term.level == "slot":
            slots = list(islice(self._free(range(self._fixed_until, len(self.jobs))), term.number))
            found = len(slots)
        else:
            later = map(list, map(self._free, self._units(term.level, self._fixed_until)))
            slots, found = [], 0
            for unit in islice(filter(None, later), term.number):
                slots += unit
                found += 1
        if found < term.number:
            wanted = f"{term.number:,} {_NOUNS[term.level]}{'s' * (term.number > 1)}"
            raise term.failure(f"it needs {wanted}, and the other terms leave {found:,}")
        for slot in slots:
            self.jobs[slot] = term.job
        self._fixed_until = slots[-1] + 1

    def _share_the_rest(self, terms: list[Term]) -> None:
        if not terms:
            return
        left, by_place = self.jobs.count(None), sorted(terms)
        if left < len(terms):
            why = f"it needs a slot, and {left:,} are left for the {len(terms):,} terms with A"
            raise by_place[left].failure(why if left else "other terms have all the slots")
        even, odd = divmod(left, len(terms))
        shares = {term.job: even + (place < odd) for place, term in enumerate(by_place)}
        dealers = {level: self._dealt(level) for level in LEVELS}
        for term in terms:
            for slot in islice(dealers[term.level], shares[term.job]):
                self.jobs[slot] = term.job

    def _dealt(self, level: str) -> Iterator[int]:
        """The free slots: one from each node or domain in turn, or else from first to last."""
        if level == "slot":
            yield from self._free(range(len(self.jobs)))
            return
        starts, ends = self._bounds[level][:-1], self._bounds[level][1:]
        while starts:
            this_round, starts, ends = zip(starts, ends, strict=True), array("i"), array("i")
            for slot, end in this_round:
                while slot < end and self.jobs[slot] is not None:
                    slot += 1
                if slot < end:
                    starts.append(slot + 1)
                    ends.append(end)
                    yield slot

    def _units(self, level: str, from_slot: int = 0) -> Iterator[range]:
        bounds = memoryview(self._bounds[level])
        return starmap(range, pairwise(bounds[bisect_left(bounds, from_slot) :]))

    def _free(self, unit: range) -> Iterator[int]:
        return (slot for slot in unit if self.jobs[slot] is None)

    def _name(self, level: str, slot: int) -> str:
        number = bisect_right(self._bounds["node"], slot) - 1
        node = self.nodes[number]
        domain = (slot - self._bounds["node"][number]) // node.slots
        return f"{f'NUMA domain {domain} of ' * (level == 'numa')}the node {node.name}"


def _bounds(sizes: Iterable[int]) -> "array[int]":
    return array("i", accumulate(sizes, initial=0))
