"""InfluxDB's senders against a real agent, and the faults that their users have reported."""

import gzip
import time
from urllib.parse import urlencode

import pytest
from influxdb_client import InfluxDBClient, Point, WritePrecision
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException

from tests.server.calls import TOKENS, call, query, refused, stored, write

T = 1_700_000_000_000_000_000
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
DONE = {"results": [{"statement_id": 0}]}


@pytest.fixture
def agent(site_agent):
    return site_agent


@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_ping_needs_no_token_and_gives_a_version(agent, method):
    answer = call(agent, method, "/ping", token=None)
    assert (answer.status, answer.body) == (204, b"")
    assert answer.headers["X-Influxdb-Version"].startswith("1.")


def test_a_tag_ending_in_a_backslash_is_refused_and_escapes_are_kept(agent):
    good = rf'temp,loc=rack\ 4\,top v=21,note="a \"b\", c=d" {T}'
    answer = write(agent, f"fs,path=E:\\ used=3i\n{good}")
    assert answer.status == 400
    assert "line 1" in answer.json["error"]
    assert "line 2" not in answer.json["error"]
    [series] = query(agent, "temp_v", time=T // 10**9)
    assert series["metric"] == {"__name__": "temp_v", "loc": "rack 4,top"}
    assert series["value"][1] == "21"
    assert stored(agent, "temp_note") == [rf'temp,loc=rack\ 4\,top note="a \"b\", c=d" {T}']
    assert stored(agent, "fs_used") == []


@pytest.mark.parametrize("path", ["/write", "/api/v2/write"])
@pytest.mark.parametrize(
    ("precision", "unit_ns"),
    {
        **{"": 1, "n": 1, "ns": 1, "u": 10**3, "us": 10**3, "ms": 10**6},
        **{"s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9},
    }.items(),
)
def test_every_precision(agent, path, precision, unit_ns):
    name, stamp = f"precise{len(path)}{precision}", 1_700_000_123_456_789_123 // unit_ns
    answer = call(agent, "POST", f"{path}?precision={precision}", f"{name} value=1i {stamp}")
    assert answer.status == 204
    assert stored(agent, name) == [f"{name} value=1i {stamp * unit_ns}"]


@pytest.mark.parametrize(
    ("stamp", "given", "fitting"),
    [(T // 10**9, "", "s"), (T // 10**6, "", "ms"), (T, "s", "ns"), (T, "us", "ns")],
)
def test_the_wrong_precision_is_refused_naming_the_right_one(agent, stamp, given, fitting):
    answer = write(agent, f"imprecise v=1 {stamp}", f"precision={given}")
    assert answer.status == 400
    assert f"precision={fitting} " in answer.json["error"]
    assert stored(agent, "imprecise_v") == []


def test_explicit_nanoseconds_may_write_1970(agent):
    assert write(agent, "early value=1i 1790000000", "precision=ns").status == 204
    assert stored(agent, "early") == ["early value=1i 1790000000"]


def test_an_unknown_precision_is_refused(agent):
    answer = write(agent, "odd v=1", "precision=fortnights")
    assert answer.status == 400
    assert "fortnights" in answer.json["error"]


def test_a_time_over_a_day_ahead_is_refused_by_name(agent):
    answer = write(agent, f"ahead v=1 {time.time_ns() + 2 * 86_400 * 10**9}")
    assert answer.status == 400
    assert "future" in answer.json["error"]


@pytest.mark.parametrize(("path", "key"), [("/write", "error"), ("/api/v2/write", "message")])
def test_a_partial_write_stores_the_good_lines_and_counts_the_bad(agent, path, key):
    before = refused(agent, "bad_value")
    body = f"{key},h=a v=1.5 {T}\n{key},h=b v=2i {T}\n{key},h=c v=\n{key},h=d v=4.5 {T}"
    answer = call(agent, "POST", path, body)
    assert answer.status == 400
    assert answer.json[key].startswith("partial write: ")
    assert "line 3: " in answer.json[key]
    assert stored(agent, f"{key}_v") == [
        f"{key},h=a v=1.5 {T}",
        f"{key},h=b v=2i {T}",
        f"{key},h=d v=4.5 {T}",
    ]
    assert refused(agent, "bad_value") == before + 1


def test_many_bad_lines_give_a_short_answer_that_counts_them_all(agent):
    answer = write(agent, "no_fields_here\n" * 5000)
    assert answer.status == 400
    assert "5000 no_fields" in answer.json["error"]
    assert len(answer.body) < 4000


def test_big_integers_come_back_exactly(agent):
    values = ["18446744073709551615u", "9007199254740993i", "-5u", "9223372036854775808i", "1_000i"]
    lines = [f"big value={value} {T + number}" for number, value in enumerate(values)]
    error = write(agent, "\n".join(lines)).json["error"]
    assert [number for number in range(1, 6) if f"line {number}:" in error] == [3, 4, 5]
    assert stored(agent, "big") == lines[:2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('long v="' + "x" * (1 << 20) + '"', "line_too_long"),
        ("wide," + ",".join(f"t{number}=x" for number in range(70)) + " v=1", "too_many_labels"),
    ],
    ids=["line", "labels"],
)
def test_a_line_beyond_a_limit_is_refused_alone(agent, line, cause):
    answer = write(agent, f"{line}\nbeside_{cause} value=1i {T}")
    assert answer.status == 400
    assert cause in answer.json["error"]
    assert len(stored(agent, f"beside_{cause}")) == 1


def test_telegraf_with_a_write_only_account(agent):
    login = f"u=telegraf&p={TOKENS['writer']}"
    statement = "q=CREATE+DATABASE+%22hpc%22"
    in_form = call(agent, "POST", f"/query?{login}", statement, FORM, token=None)
    in_url = call(agent, "POST", f"/query?{login}&{statement}", token=None)
    assert (in_form.status, in_form.json) == (in_url.status, in_url.json) == (200, DONE)

    packed = gzip.compress(f"telegraf,host=n1 usage_idle=98.5,cores=8i {T}\n".encode())
    chunks = iter([packed[:20], packed[20:]])
    headers = {"Content-Encoding": "gzip", "Content-Type": "text/plain; charset=utf-8"}
    assert write(agent, chunks, f"db=hpc&rp=&{login}", headers=headers, token=None).status == 204
    assert stored(agent, '{db="hpc"}') == [
        f"telegraf,db=hpc,host=n1 cores=8i {T}",
        f"telegraf,db=hpc,host=n1 usage_idle=98.5 {T}",
    ]


def test_beegfs_mon_from_a_network_that_may_write(agent):
    def send(method, path, body=b""):
        return call(agent, method, path, body, token=None, source="127.0.0.6")

    assert send("GET", "/ping").status == 204
    for statement in (
        "create database beegfs_mon",
        "create retention policy auto on beegfs_mon duration 1d replication 1 default",
    ):
        assert send("POST", f"/query?db=beegfs_mon&{urlencode({'q': statement})}").json == DONE
    assert send("POST", "/write?db=beegfs_mon").status == 204
    body = (
        'meta,nodeID=m1,nodeNumID=1 isResponding=true,directWorkListSize=3,hostnameid="m1"\n'
        "storageClientOpsByUser,user=undefined ops-rd=7,B-rd=4096\n"
    )
    assert send("POST", "/write?db=beegfs_mon", body).status == 204
    found = query(agent, '{db="beegfs_mon"}', time=time.time() + 1)
    assert {series["metric"]["__name__"]: series["value"][1] for series in found} == {
        "meta_isResponding": "1",
        "meta_directWorkListSize": "3",
        "storageClientOpsByUser_ops-rd": "7",
        "storageClientOpsByUser_B-rd": "4096",
    }


def test_several_set_up_statements_each_get_a_result(agent):
    text = 'CREATE DATABASE "a;b"; ALTER RETENTION POLICY auto ON a DURATION 2d;'
    answer = call(agent, "GET", f"/query?{urlencode({'q': text})}")
    assert answer.json == {"results": [{"statement_id": 0}, {"statement_id": 1}]}


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("SELECT * FROM cpu", "PromQL"),
        ("CREATE DATABASE a; DROP DATABASE b", "PromQL"),
        (" ; ", '"q"'),
    ],
)
def test_real_influxql_gets_a_clear_error(agent, text, hint):
    answer = call(agent, "POST", "/query", urlencode({"q": text}), FORM)
    assert answer.status == 400
    assert hint in answer.json["error"]


def test_wrong_paths_and_methods_are_json_too(agent):
    assert call(agent, "POST", "/api/v2/query").json["code"] == "not found"
    assert call(agent, "GET", "/api/v1/nothing").json["status"] == "error"
    answer = call(agent, "GET", "/write")
    assert (answer.status, answer.json) == (405, {"error": "GET /write: method not allowed"})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the client's own, for health()
@pytest.mark.parametrize("packed", [False, True])
def test_influxdb_client(agent, packed):
    bucket = f"client{int(packed)}"
    with InfluxDBClient(agent.url, TOKENS["writer"], org="lab", enable_gzip=packed) as client:
        assert client.ping()
        assert client.version() != "unknown"
        assert client.ready().status == "ready"
        assert client.health().status == "pass"
        writer = client.write_api(SYNCHRONOUS)
        point = Point("gpu").tag("model", "H 100,x").field("watts", 312.25).field("busy", 97)
        writer.write(bucket, record=point.time(T // 10**6, WritePrecision.MS))
        with pytest.raises(ApiException) as refusal:
            writer.write(bucket, record="gpu watts=")
    assert refusal.value.status == 400
    assert "line 1" in refusal.value.message
    assert stored(agent, f'{{db="{bucket}"}}') == [
        rf"gpu,db={bucket},model=H\ 100\,x busy=97i {T}",
        rf"gpu,db={bucket},model=H\ 100\,x watts=312.25 {T}",
    ]
