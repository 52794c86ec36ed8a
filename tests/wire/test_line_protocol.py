import pytest

from rackloop.core import limits
from rackloop.core.errors import BadInput
from tests.wire.parsing import NOW

SECOND = 10**9


def names(rows):
    return [row[0]["__name__"] for row in rows]


def test_fields_become_metrics_and_keep_their_types(parse):
    rows = parse(
        'cpu,b=2,a=1 value=1.5,n=-2i,u=3u,up=true,note="x y" 1790000000000000001', db="hpc"
    )
    labels = {"a": "1", "b": "2", "db": "hpc"}
    assert rows == [
        ({"__name__": name, **labels}, 1790000000000000001, kind, value)
        for name, kind, value in [
            ("cpu", "float", (1.5).hex()),
            ("cpu_n", "int", -2),
            ("cpu_u", "uint", 3),
            ("cpu_up", "int", 1),
            ("cpu_note", "text", "x y"),
        ]
    ]


def test_tags_in_any_order_are_one_series(parse):
    parse("m,a=1,b=2 v=1\nm,b=2,a=1 v=2")
    assert parse.catalogue.size == 1


def test_a_file_saved_on_windows(parse):
    rows = parse(b"\xef\xbb\xbfa v=1\r\n\r\n# note\r\n \t\r\nb v=2 1790000000000000000\r\n")
    assert (names(rows), parse.refusals) == (["a_v", "b_v"], [])


def test_a_senders_db_tag_never_merges_with_the_database(parse):
    rows = parse("m,db=x v=1\nm,exported_db=x v=1\nm,dbs=x v=1\nm v=1", db="x")
    assert [sorted(row[0]) for row in rows] == [
        ["__name__", "db", "exported_db"],
        ["__name__", "db", "exported_exported_db"],
        ["__name__", "db", "dbs"],
        ["__name__", "db"],
    ]


@pytest.mark.parametrize("other", ["cpu_usage idle=2", "cpu_usage_idle value=2"])
@pytest.mark.parametrize("together", [True, False])
def test_a_second_spelling_of_a_series_is_refused(parse, other, together):
    first = "cpu usage_idle=1\n"
    rows = parse(first + other) if together else parse(first) + parse("\n" + other)
    assert [row[3] for row in rows] == [(1.0).hex()]
    assert parse.refusals == [(2, "name_collision")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cpu", "no_fields"),
        ("cpu,a=1 ", "no_fields"),
        (",a=1 v=1", "no_measurement"),
        ("cpu,a v=1", "bad_tag"),
        ("cpu,a= v=1", "bad_tag"),
        ("cpu,a=1,a=2 v=1", "repeated_label"),
        ("cpu,__name__=x v=1", "bad_name"),
        ("cpu,a=\x00 v=1", "bad_text"),
        ("cpu v=1,", "bad_field"),
        ("cpu v=1,w=", "bad_value"),
        ("cpu v=1_000i", "bad_value"),
        ("cpu v=NaN", "bad_value"),
        ("cpu v=1e999", "value_out_of_range"),
        ("cpu v=-5u", "value_out_of_range"),
        ("cpu v=9223372036854775808i", "value_out_of_range"),
        ('cpu v="open', "unclosed_string"),
        ("cpu v=1 12x", "bad_timestamp"),
        ("cpu v=1 1790000000", "wrong_precision"),
        (f"cpu v=1 {NOW + limits.FUTURE_NS + 1}", "in_the_future"),
        (f"cpu v=1 {-(2**63)}", "time_out_of_range"),
        ("cpu" + "".join(f",t{n}=1" for n in range(limits.LABELS + 1)) + " v=1", "too_many_labels"),
        ("cpu" + "".join(f",t{n}=1" for n in range(500)) + " v=1", "too_many_labels"),
        (f"cpu,a={'x' * limits.KEY_BYTES} v=1", "name_too_long"),
        (f"cpu,a={'x' * 50_000} v=1", "name_too_long"),
        (f"cpu {'x' * 50_000}=1", "name_too_long"),
        (f'cpu v="{"x" * limits.LINE_BYTES}"', "line_too_long"),
        ("cpu " + "v=1," * (limits.LINE_BYTES // 4) + "v=1", "line_too_long"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line_is_refused_whole_and_spares_its_neighbours(parse, line, cause):
    for _ in range(2):  # the second time, its spelling is remembered
        assert names(parse(f"before v=1\n{line}\nafter v=1")) == ["before_v", "after_v"]
        assert parse.refusals == [(2, cause)]
        assert parse.receipt.refused == {cause: 1}
    assert parse.catalogue.size == 2


def test_the_most_labels_are_taken(parse):
    [row] = parse("cpu" + "".join(f",t{n}=1" for n in range(limits.LABELS)) + " v=1")
    assert len(row[0]) == limits.LABELS + 1


def test_text_inside_a_refused_line_is_not_taken_for_a_line(parse):
    assert names(parse('a v=bad,s="x\nforged v=1\n"\nb s="1\n2"\nbad')) == ["b_s"]
    assert parse.refusals == [(1, "bad_value"), (6, "no_fields")]


@pytest.mark.parametrize(
    ("precision", "stamp", "time_ns"),
    [
        ("h", 497_222, 497_222 * 3600 * SECOND),
        ("m", 29_833_333, 29_833_333 * 60 * SECOND),
        ("s", 1790000000, 1790000000 * SECOND),
        ("s", -5, -5 * SECOND),
        ("ms", 1790000000123, 1790000000123 * 10**6),
        ("u", 1790000000123456, 1790000000123456000),
        ("us", 1790000000123456, 1790000000123456000),
        ("n", 1790000000, 1790000000),
        ("ns", 1790000000, 1790000000),
        (None, 5, 5),
    ],
)
def test_precisions(parse, precision, stamp, time_ns):
    assert parse(f"p v=1 {stamp}", precision=precision)[0][1] == time_ns


@pytest.mark.parametrize("sent", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("declared", ["s", "ms", "us", None])
def test_a_wrong_precision_names_the_right_one(parse, sent, declared):
    stamp = 1790000000 * 1000 ** ["s", "ms", "us", "ns"].index(sent)
    rows = parse(f"p v=1 {stamp}", precision=declared)
    if sent == (declared or "ns"):
        assert rows[0][1] == 1790000000 * SECOND
    else:
        assert f"precision={sent} would fit" in parse.receipt.refusals[0].message


def test_an_unknown_precision(parse):
    with pytest.raises(BadInput, match="precision 'days'"):
        parse("p v=1", precision="days")


def test_retention(parse):
    rows = parse(f"p v=1 {NOW - 5}\np v=1 {NOW - 6}", oldest_ns=NOW - 5)
    assert (len(rows), parse.refusals) == (1, [(2, "past_retention")])


def test_the_series_limit_refuses_only_new_series(new_parsing):
    parse = new_parsing(max_series=2)
    assert names(parse("a v=1\nb v=1\nc v=1\na v=2")) == ["a_v", "b_v", "a_v"]
    assert parse.refusals == [(3, "too_many_series")]


def test_a_bound_sender_writes_only_its_own_host(parse):
    body = "m,host=n1 v=1\nm,host=n10 v=1\nm v=1\nm,ghost=n1 v=1"
    assert len(parse(body, host="n1")) == 1
    assert parse.refusals == [(line, "other_host") for line in (2, 3, 4)]
    assert parse.catalogue.size == 1
    assert len(parse(body)) == 4
    assert len(parse(body, host="n1")) == 1


def test_many_refusals_are_counted_and_the_first_listed(parse):
    parse("bad\n" * 5000)
    assert parse.receipt.refused == {"no_fields": 5000}
    assert [line for line, _ in parse.refusals] == list(range(1, 101))


def test_special_floats_only_on_request(parse):
    rows = parse("m a=NaN,b=+Inf,c=-Inf", special_floats=True)
    assert [row[3] for row in rows] == ["nan", "inf", "-inf"]


def test_a_body_may_be_cut_anywhere(parse):
    body = b'a v=1\nb s="x\ny\\"\n" 5\n\nc v=12345\n'
    whole = parse(body)
    for cut in range(len(body)):
        rows = parse(body[:cut], partial=True)
        read = parse.receipt.bytes_read
        assert (parse.refusals, parse.receipt.lines_read) == ([], body[:read].count(b"\n"))
        assert sorted(rows + parse(body[read:]), key=str) == sorted(whole, key=str)


def test_a_large_body_of_new_series(parse):
    count = 60_000
    rows = parse("".join(f"m,host={'n' * 60}{n} v={n}i\n" for n in range(count)))
    assert [(int(row[0]["host"].lstrip("n")), row[3]) for row in rows] == [
        (n, n) for n in range(count)
    ]


def test_the_densest_body_fits(parse):
    assert len(parse("m " + ",".join(["v=1"] * 200_000))) == 200_000
