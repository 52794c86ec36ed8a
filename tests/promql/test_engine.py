import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rackloop.core.clock import EARLIEST, LATEST, MINUTE, SECOND
from rackloop.core.errors import BadInput
from rackloop.core.grid import Steps
from rackloop.core.labels import LabelTable
from rackloop.storage.promql import evaluator, group_kernels, parse, window_kernels, windows
from rackloop.storage.promql.budget import Abandoned, Budget, TimedOut
from rackloop.storage.promql.engine import Engine, warm_up
from tests.promql.script import assert_same, rows_of
from tests.promql.series import START, write

THREE = Steps(START * SECOND, SECOND, 3)


def evaluate(store, query, steps=THREE):
    """With a look-back of one second, so that a series is present only where it was written."""
    return rows_of(Engine(store).grid(query, steps, lookback_ns=SECOND))


def test_a_scalar_is_one_row_without_labels(store):
    assert evaluate(store, "time() % 10") == {"{}": [0, 1, 2]}


def test_no_steps_give_an_empty_grid(store):
    assert Engine(store).grid("1", Steps(0, 1, 0)).values.shape == (0, 0)


def test_integers_are_read_as_numbers(store):
    write(store, {"signed": {0: -3, 1: 4}})
    write(store, {"unsigned": {0: np.uint64(2**63)}})
    assert evaluate(store, "signed or on (a) unsigned") == {"signed": [-3, 4, None]}
    assert evaluate(store, "unsigned") == {"unsigned": [2.0**63, None, None]}


def test_windows_are_exact_to_the_nanosecond(store):
    write(store, {"x": {0: 1.0, 1: 2.0, SECOND: 4.0, SECOND + 1: 8.0}}, unit_ns=1)
    assert evaluate(store, "sum_over_time(x[1s])") == {"{}": [1, 6, 8]}


def test_a_join_follows_a_label_that_changes(store):
    write(
        store,
        {
            'power{host="a"}': {0: 1.0, 1: 2.0, 2: 3.0},
            'job{host="a",job_id="1"}': {0: 1.0},
            'job{host="a",job_id="2"}': {2: 1.0},
        },
    )
    assert evaluate(store, "power * on (host) group_left (job_id) job") == {
        '{host="a",job_id="1"}': [1, None, None],
        '{host="a",job_id="2"}': [None, None, 3],
    }
    assert evaluate(store, "power * on (host) job") == {'{host="a"}': [1, None, 3]}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("one * on (host) two", r'duplicate series on the right side .* \{host="a"\}'),
        ("two * on (host) one", "must be explicit"),
        ("two * on (host) group_left (n) one", "must ensure unique matches"),
        ('label_replace(two, "n", "", "n", ".*")', "same labelset"),
        ("topk(NaN, two)", "is NaN"),
        ('count_values("", two)', "invalid label name"),
        ("one[5m]", "got a range vector"),
        ('"text"', "got a string"),
        ("ln(1 - 1)", "vector"),
        ("sum_over_time(one[1y:1ms])", "over the limit"),
        ("sum_over_time(one[1000y:100y])", "outside the years"),
        ("label_join(" * 20 + "one" + ', "host", "", "host", "host")' * 20, "label value of over"),
    ],
)
def test_refusals_name_their_cause(store, query, message):
    values = {0: 1.0}
    write(
        store,
        dict.fromkeys(['one{host="a"}', 'two{host="a",n="1"}', 'two{host="a",n="2"}'], values),
    )
    with pytest.raises(BadInput, match=message):
        evaluate(store, query)


def test_a_renamed_metric_continues_as_one_series(store):
    write(store, {"old": {0: 1.0}, "new": {2: 3.0}})
    assert evaluate(store, '-{__name__=~"old|new"}') == {"{}": [-1, None, -3]}
    assert evaluate(store, "old or -new") == {"old": [1, None, None], "{}": [None, None, -3]}


def test_replacements_refer_to_groups_as_go_does(store):
    write(store, {'x{host="r1n2"}': {0: 1.0}})
    query = 'label_replace(x, "host", "${1}x$1x$$$node$9", "host", `(r\\d)(?P<node>.*)`)'
    assert list(evaluate(store, query)) == ['x{host="r1x$n2"}']


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("count_over_time(x[1000y])", 2),
        ("count_over_time(x[1000y] offset -500y)", 2),
        ("count_over_time(x[1000y] @ 99999999999)", None),
        ("count_over_time(x[1y] offset 1000y)", None),
        ("round(increase(x[1000y] offset -500y))", 2),
    ],
)
def test_ranges_may_reach_beyond_int64(store, query, count):
    write(store, {"x": {-10: 10.0, 0: 11.0}})
    assert evaluate(store, query) == ({"{}": [count] * 3} if count else {})


@pytest.mark.parametrize("time_ns", [EARLIEST, 0, LATEST])
def test_any_time_can_be_asked_for(store, time_ns):
    write(store, {"x": {0: 1.0}})
    assert evaluate(store, "absent(rate(x[1h]) or x)", Steps.at(time_ns)) == {"{}": [1]}


def test_a_spike_leaves_no_trace_in_later_sums(store):
    write(store, {"x": {-1: 1e300, 0: 0.1, 1: 0.2, 2: 0.3}})
    assert evaluate(store, "sum_over_time(x[2s])") == {"{}": [1e300, 0.1 + 0.2, 0.2 + 0.3]}


def test_the_deepest_query_that_parses_evaluates(store):
    depth = parse.MAX_DEPTH - 2
    assert evaluate(store, "abs(" * depth + "vector(-1)" + ")" * depth) == {"{}": [1, 1, 1]}


def test_aggregation_fits_where_its_operand_would_not(store, monkeypatch):
    monkeypatch.setattr(windows, "SLICE_SAMPLES", 1000)
    write(store, {f'x{{n="{n}"}}': dict.fromkeys(range(200), 1.0) for n in range(300)})
    engine, steps = Engine(store, memory_bytes=1 << 20), Steps(START * SECOND, SECOND, 200)
    with pytest.raises(BadInput, match="300 series of 200 points need"):
        engine.grid("x", steps)
    assert (engine.grid("sum(x)", steps).values == 300).all()


def test_dense_series_are_read_in_smaller_slices(store):
    dense = {f'x{{n="{n}"}}': dict.fromkeys(range(1000), 1.0) for n in range(40)}
    write(store, dense, unit_ns=1)
    engine = Engine(store, memory_bytes=1 << 20)
    assert rows_of(engine.grid("sum(count_over_time(x[2s]))", Steps.at(THREE.end_ns - SECOND))) == {
        "{}": [40_000]
    }


def test_series_that_had_ended_take_no_memory(store, monkeypatch):
    monkeypatch.setattr(evaluator, "_FEW_POINTS", 0)
    write(store, {f'x{{job_id="{n}"}}': {-(10**7): 1.0} for n in range(300)})
    write(store, {'x{job_id="live"}': {0: 1.0}})
    store.seal()
    grid = Engine(store, memory_bytes=1 << 20).grid("x", Steps(START * SECOND, SECOND, 200))
    assert grid.labels.rows() == [{"__name__": "x", "job_id": "live"}]


def test_a_query_times_out(store):
    with pytest.raises(TimedOut, match="timed out"):
        Engine(store, timeout_ns=1).grid("x", THREE)


def test_a_query_stops_between_slices_when_abandoned(store, monkeypatch):
    write(store, {f'x{{n="{n}"}}': {0: 1.0} for n in range(10)})
    monkeypatch.setattr(windows, "SLICE_SAMPLES", 1)
    reads, read = [], store.read
    monkeypatch.setattr(store, "read", lambda *asked: reads.append(asked) or read(*asked))
    with pytest.raises(Abandoned):
        Engine(store).answer(parse.parse("x"), THREE, MINUTE, Budget(abandoned=lambda: bool(reads)))
    assert len(reads) == 1


def test_threads_share_an_engine(store):
    write(store, {f'x{{n="{n}"}}': dict.fromkeys(range(3), float(n)) for n in range(50)})
    engine = Engine(store)
    with ThreadPoolExecutor(4) as threads:
        grids = threads.map(lambda n: engine.grid(f"sum(x < {n})", THREE), range(1, 50))
        assert [grid.values[0, 2] for grid in grids] == [sum(range(n)) for n in range(1, 50)]


def test_no_query_compiles_after_the_warm_up(store):
    warm_up()
    write(store, {'x{le="+Inf"}': {0: 1, 1: 2, 2: 3}})
    for query in ("sum(x @ end())", "histogram_quantile(1, x)", "max(rate((x > 0)[5s:1s]))"):
        assert evaluate(store, query)
    compiled = [window_kernels.evaluate_windows, group_kernels.accumulate]
    assert [len(kernel.signatures) for kernel in compiled] == [1, 1]


def test_grouping_by_many_varied_labels_does_not_overflow():
    rows = [{f"label{label}": str(row) for label in range(64)} for row in (0, 1, 2, 0)]
    rows.append(rows[0] | {"label0": "other"})
    groups, firsts = LabelTable.from_rows(rows).groups()
    assert firsts[groups].tolist() == [0, 1, 2, 0, 4]


def random_vector(draw, depth):
    """A well-typed expression with awkward arguments."""

    def fill(hole):
        match hole[0]:
            case "V":
                return random_vector(draw, depth - 1)
            case "S":
                return draw.choice(["0", "-1", "2", "0.5", "NaN", "Inf", "1e300", "scalar(x)"])
            case "R":
                return draw.choice(["x[2s]", "none[1m]", "x[1m] @ end()", "x[2s:1s]", "x[1s:1h]"])
            case "G":
                return draw.choice(["", "by (le)", "without (le)", "by (__name__)"])
        return draw.choice(
            ["+", "> bool", "<", "or", "and on ()", "unless", "* on (le) group_left"]
        )

    shapes = ["x", "none", "y", "y offset 1s", "vector(S)", "rate(R)", "quantile_over_time(S, R)"]
    if depth:
        shapes = [
            *("(V) O ceil(V)", "(V) > S", "S % (V)", "avg G (V)", "topk G (S, V)", "sort(V)"),
            *("quantile G (S, V)", 'count_values G ("le", V)', "histogram_quantile(S, V)"),
            *("histogram_fraction(S, S, V)", "clamp(V, S, S)", "days_in_month(V)", "absent(V)"),
            *('label_join(V, "a", "-", "le")', 'label_replace(V, "le", "$1", "a", "(.)")'),
            *("timestamp(V)", "predict_linear((V)[3s:1s], S)", "day_of_week(V)", "round(V, S)"),
        ]
    return re.sub(r"\b[VSRGO]\b", fill, draw.choice(shapes))


def test_a_step_has_the_same_value_alone_as_in_a_range(store):
    write(
        store, {'x{le="1"}': {0: 1.0, 1: 2.0}, 'x{le="+Inf"}': {1: 3.0, 2: 1e300}, "y": {2: -1.0}}
    )
    draw, compared = random.Random(5), 0
    for _ in range(600):
        query = random_vector(draw, draw.randrange(4))
        try:
            in_range = evaluate(store, query)
        except BadInput:
            continue
        last = {name: row[2:] for name, row in in_range.items() if row[2] is not None}
        assert_same(evaluate(store, query, Steps.at(THREE.end_ns)), last, ordered=False)
        compared += 1
    assert compared > 400
