import random
import re

import numpy as np
import pytest

from rackloop.core.causes import Cause
from rackloop.core.errors import BadInput
from rackloop.core.keys import Keys
from rackloop.core.labels import Matcher
from rackloop.core.series import series_key
from rackloop.storage.catalogue import Catalogue

VALUES = ["", "a", "b", "ab", "a.b", "é", "a|b"]
PATTERNS = ["", ".*", ".+", "a|b", "(a|ab|zz)", "a|", r"a\.b", "a.b", "a.*", "[^a]", "a?", r"a\|b"]
PATTERNS += [".", "é+", "(?i)É"]


def naive_match(labels, matcher):
    value = labels.get(matcher.label, "")
    hit = re.fullmatch(matcher.value, value) if "~" in matcher.operator else value == matcher.value
    return bool(hit) != matcher.operator.startswith("!")


def test_selection_agrees_with_a_scan(backend):
    rng = random.Random(0)
    catalogue = Catalogue(backend, 10**6)
    keys = [
        series_key(rng.choice(VALUES[1:]), {label: rng.choice(VALUES) for label in "xyzw"})
        for _ in range(4000)
    ]
    series = catalogue.register(Keys.of(keys))
    assert catalogue.keys(series) == keys
    assert catalogue.size == len(set(keys))
    rows = catalogue.labels(catalogue.select([])).rows()
    for _ in range(200):
        matchers = []
        for _ in range(rng.randint(1, 3)):
            operator = rng.choice(["=", "!=", "=~", "!~"])
            value = rng.choice(PATTERNS if "~" in operator else [*VALUES, "unknown", "a\0b"])
            matchers.append(Matcher(rng.choice(["__name__", "x", "y", "never"]), operator, value))
        expected = [n for n, row in enumerate(rows) if all(naive_match(row, m) for m in matchers)]
        found = catalogue.select(matchers)
        assert found.tolist() == expected, matchers
        assert catalogue.label_names(found) == sorted({name for n in expected for name in rows[n]})
        assert catalogue.label_values("x", found) == sorted(
            {rows[n].get("x") for n in expected} - {None}
        )
    assert catalogue.label_names() == ["__name__", "w", "x", "y", "z"]
    assert catalogue.label_values("__name__") == sorted(VALUES[1:])


def test_a_word_of_the_last_key_does_not_run_into_the_next(backend):
    keys = [b"ab", b"a", b"b", b"m\0x\0ab", b"m\0x\0a", b"b", b"m\0xy\0a", b"m\0x\0abc"]
    catalogue = Catalogue(backend, 10)
    assert catalogue.keys(catalogue.register(Keys.of(keys))) == keys


def test_series_that_each_have_a_label_name_of_their_own_cannot_fill_the_memory(backend):
    keys = [series_key("m", {f"label{number}": "x"}) for number in range(20_000)]
    catalogue = Catalogue(backend, 10**6)
    series = catalogue.register(Keys.of(keys))
    with pytest.raises(BadInput, match="20,001 different label names"):
        catalogue.labels(series)
    assert catalogue.keys(series) == keys


def test_a_pattern_cannot_backtrack_for_ever(backend):
    catalogue = Catalogue(backend, 10)
    catalogue.register(Keys.of([series_key("a" * 200)]))
    assert not len(catalogue.select([Matcher("__name__", "=~", "(a+)+b")]))
    with pytest.raises(BadInput, match="regular expression"):
        catalogue.select([Matcher("__name__", "=~", "(")])


def test_writers_that_share_a_log_agree_on_ids(backend):
    first, second = Catalogue(backend, 10), Catalogue(backend, 10)
    assert first.register(Keys.of([b"a", b"b"])).tolist() == [0, 1]
    assert second.register(Keys.of([b"c", b"b"])).tolist() == [2, 1]
    assert first.register(Keys.of([b"d", b"c"])).tolist() == [3, 2]
    assert Catalogue(backend, 10).keys(np.arange(4)) == [b"a", b"b", b"c", b"d"]


def test_a_series_keeps_its_first_spelling_across_restarts(backend):
    def register(split):
        keys = Keys.of([b"a_b_c"])._replace(splits=np.array([split]))
        return Catalogue(backend, 10).register(keys)[0]

    assert [register(split) for split in (0, 1, 3, 1, 0)] == [0, 0, -Cause.NAME_COLLISION, 0, 0]


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (b"", Cause.BAD_NAME),
        (b"#m", Cause.BAD_NAME),
        (b"m\0", Cause.BAD_NAME),
        (b"m\0a", Cause.BAD_NAME),
        (b"m\0a\0", Cause.BAD_NAME),
        (b"m\0a\0E:\\", Cause.BAD_NAME),
        (b"m\0b\0x\0a\0x", Cause.REPEATED_LABEL),
        (b"m\0a\0x\ny", Cause.BAD_TEXT),
        (b"m\xff", Cause.BAD_TEXT),
    ],
)
def test_malformed_keys_are_refused(backend, key, cause):
    catalogue = Catalogue(backend, 10)
    assert catalogue.register(Keys.of([key, b"good"])).tolist() == [-cause, 0]


def test_sensors_leave_room_for_alerts_and_jobs_take_none(backend):
    catalogue = Catalogue(backend, 100)

    def taken(*kinds):
        keys = [series_key(name, {label: str(n)}) for name, label in kinds for n in range(200)]
        series = catalogue.register(Keys.of(keys)).reshape(len(kinds), -1)
        assert set(series[series < 0].tolist()) == {-Cause.TOO_MANY_SERIES}
        return (series >= 0).sum(axis=1).tolist()

    kinds = ("job_cpus", "job_id"), ("watts", "host"), ("ALERTS", "host")
    assert taken(*kinds) == taken(*kinds) == [200, 100, 10]
    assert taken(("rackloop_refused_total", "cause")) == [0]
