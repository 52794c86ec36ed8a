"""The grammar and its logic, with the examples of Besnard and Schreiber's paper."""

import json
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from rackloop.controllers.mapping import launch_files
from rackloop.controllers.mapping.allocation import Node, nodes_of_shape
from rackloop.controllers.mapping.grammar import ALL, EACH, parse_request
from rackloop.controllers.mapping.layout import Layout
from rackloop.core.errors import BadInput
from tests.cli.in_process import runner


def nested(made):
    return [
        [jobs[first : first + node.slots] for first in range(0, len(jobs), node.slots)]
        for node, jobs in made.by_node()
    ]


def layout(request, shape, hosts=None):
    return Layout(parse_request(request), nodes_of_shape(shape, hosts))


def picture(request, shape):
    return " | ".join(
        " ".join("".join("." if job is None else str(job) for job in domain) for domain in node)
        for node in nested(layout(request, shape))
    )


@pytest.fixture
def run(monkeypatch, capsys):
    nowhere = SimpleNamespace(env={"RACKLOOP_URL": "", "RACKLOOP_TOKEN": ""})
    monkeypatch.delenv("SLURM_JOB_NODELIST", raising=False)
    with runner(nowhere, monkeypatch, capsys) as run:
        yield run


@pytest.mark.parametrize(
    ("request_", "shape", "expected"),
    [
        ("Enode", "2x2x2", "0. .. | 0. .."),
        ("4slot", "2x2x3", "000 0.. | ... ..."),
        ("Enode, A", "2x2x4", "0111 1111 | 0111 1111"),
        ("Enode, A, A, A, A", "4x2x4", "0111 1111 | 0222 2222 | 0333 3333 | 0444 4444"),
        ("Aslot, Aslot", "2x2x4", "0000 0000 | 1111 1111"),
        ("Anode, Anode", "2x2x4", "0000 1111 | 0000 1111"),
        ("Anuma, Anuma", "2x2x4", "0011 0011 | 0011 0011"),
    ],
)
def test_the_papers_examples(request_, shape, expected):
    assert picture(request_, shape) == expected


def test_the_papers_request_scales_to_16_nodes():
    nodes = nested(layout("Enode, A, A, A, A", "16x2x4"))
    assert nodes == [[[0, job, job, job], [job] * 4] for job in (1, 2, 3, 4) for _ in range(4)]


@pytest.mark.parametrize(
    ("request_", "shape", "expected"),
    [
        ("A,Enuma,Enode", "1x2x3", "210 100"),
        ("A,2,1numa,1node,Enode", "2x2x3", "433 333 | 422 110"),
        ("1numa,1numa,Enuma", "1x3x2", "20 21 2."),
        ("1numa,Enode", "1x2x1", "1 0"),
        ("A,A,A", "1x1x8", "00011122"),
        ("A,Anode", "2x1x4", "1100 | 1100"),
        ("Anode,Anode,Anode", "2x1x3", "012 | 012"),
        (" eNODE , 2 slots,a", "1X1x4", "0112"),
        ("E", "1x1x2", "00"),
    ],
)
def test_each_goes_before_fixed_and_all_and_higher_levels_first(request_, shape, expected):
    assert picture(request_, shape) == expected


@pytest.mark.parametrize(
    ("request_", "shape", "message"),
    [
        ("A,5node", "4x2x4", r"term 2, '5node'.* needs 5 nodes, and the other terms leave 4"),
        ("1node,3numa", "2x2x4", r"term 2, '3numa'.* 3 NUMA domains.* leave 2"),
        ("Enode,32", "4x2x4", r"term 2, '32'.* 32 slots.* leave 28"),
        ("Enuma,Enode", "2x2x1", r"term 1, 'Enuma'.* NUMA domain 0 of the node \+n0"),
        ("Enode,Enode", "2x1x1", r"term 2, 'Enode'.* a slot of the node \+n0"),
        ("Eslot,Enode", "2x1x2", r"term 1, 'Eslot'.* other terms have 2"),
        ("2node,A", "2x1x2", r"term 2, 'A'.* other terms have all"),
        ("A,A,A", "1x1x2", r"term 3, 'A'.* 2 are left for the 3"),
        ("A,,A", "1x1x2", r"term 2, ''.* write A, E or a number"),
        ("Ecore", "1x1x2", r"term 1, 'Ecore'.* node, numa or slot"),
        ("0node", "1x1x2", "asks for nothing"),
        pytest.param("A," * 2000, "1x1x2", "1,000 terms at the most", id="too many terms"),
        ("A", "4x2", "not a shape"),
        ("A", "4x0x2", "not a shape"),
        ("A", "99999x99999x99999", "10,000,000 slots"),
    ],
)
def test_an_impossible_request_says_which_term_fails_and_why(request_, shape, message):
    with pytest.raises(BadInput, match=message):
        layout(request_, shape)


def test_no_slot_is_given_twice():
    """A slot given twice would be missing from the job that had it first."""
    chance, met = random.Random(1), 0
    for _ in range(1500):
        sizes = [(chance.randint(1, 3), chance.randint(1, 6)) for _ in range(chance.randint(1, 5))]
        nodes = [Node(f"n{number}", *size) for number, size in enumerate(sizes)]
        terms = parse_request(
            ",".join(
                chance.choice("AAE123") + chance.choice(["node", "numa", "slot"])
                for _ in range(chance.randint(1, 5))
            )
        )
        try:
            made = Layout(terms, nodes)
        except BadInput:
            continue
        met += 1
        domains = [domain for node in nested(made) for domain in node]
        units = {
            "node": [[job for domain in node for job in domain] for node in nested(made)],
            "numa": domains,
            "slot": [[job] for domain in domains for job in domain],
        }
        each = {term.job for term in terms if term.kind == EACH}
        for term in terms:
            if term.kind == EACH:
                assert all(unit.count(term.job) == 1 for unit in units[term.level])
            elif term.kind != ALL:
                own = [set(unit) - each for unit in units[term.level] if term.job in unit]
                assert own == [{term.job}] * term.number
        if shares := [made.jobs.count(term.job) for term in terms if term.kind == ALL]:
            assert None not in made.jobs
            assert max(1, max(shares) - 1) <= min(shares)
        places = Counter(line.partition("=")[2] for line in launch_files.rankfile(made))
        assert list(places.values()) == [1] * (len(made.jobs) - made.jobs.count(None))
    assert met > 500


def test_json_has_the_shape(run):
    printed = run("map", "Enode,2", "--shape", "2x2x2", "--json").stdout
    assert json.loads(printed) == [[[0, 1], [1, None]], [[0, None], [None, None]]]


def test_the_drawing_folds_nodes_that_look_alike(run):
    assert run("map", "Enode,3", "--shape", "3x2x2", "--hosts", "n[1-3]").stdout.splitlines() == [
        "n1        | [0 1] [1 1]",
        "n2 to n3  | [0 .] [. .]",
        "",
        "job  term   slots  nodes",
        "  0  Enode      3      3",
        "  1  3          3      1",
        "  .  free       6      2",
    ]


def test_a_rankfile_goes_job_by_job(run):
    assert run("map", "A,Enode", "--shape", "2x1x2", "--rankfile").stdout.splitlines() == [
        "rank 0=+n0 slot=1",
        "rank 1=+n1 slot=1",
        "rank 2=+n0 slot=0",
        "rank 3=+n1 slot=0",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("A", "not inside a Slurm job"),
        ("A,A one --shape 2x1x1 --multi-prog", "one program for each of the 2 terms"),
        ("A one --shape 2x1x1", "only --multi-prog"),
        ("A --shape 2x1x1 --hostfile", "--hosts"),
        ("A --shape 2x1x1 --hosts n1,n1", "2 different hosts"),
        ("A --shape 2x1x1 --json --rankfile", "give one of"),
        ("Enode,A one two --shape 9000x1x2 --multi-prog", "srun reads 60,000"),
    ],
)
def test_mistakes_are_named(run, arguments, message):
    assert message in run("map", *arguments.split(), status=1).stderr


def test_the_most_terms_do_not_each_walk_the_slots(monkeypatch):
    walks, free = [], Layout._free
    monkeypatch.setattr(Layout, "_free", lambda self, unit: walks.append(unit) or free(self, unit))
    nodes = nested(layout(",".join(["Enode"] * 500 + ["1numa"] * 500), "501x1x501"))
    assert nodes[499:] == [[[*range(500), 999]], [[*range(500), None]]]
    assert len(walks) <= 1000
