import gzip
import http.client
import math
import random
import time
from contextlib import closing
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rackloop.collectors.contract import check_source
from rackloop.collectors.devices.prometheus import Prometheus
from rackloop.core.series import format_series
from tests.devices.web_stand_ins import Last, Polling, Server, failure, read, real_server, reply
from tests.shared_data import program, shared


def table(server, **keys):
    return {"type": "prometheus", "address": f"127.0.0.1:{server.port}", **keys}


def scrape(body, headers=None, **keys):
    """Twice, since the second scrape takes another path through the parser."""
    with Server(reply(body, 200, headers)) as server, Polling(table(server, **keys)) as polling:
        first, second = polling.tick(), polling.tick()
    assert repr(first) == repr(second)
    assert {request.path for request in server.requests} == {"/metrics"}
    return first


def by_the_library(text):
    # Without TYPE lines, for which it would append _total to the names of some counters.
    bare = "".join(f"{line}\n" for line in text.split("\n") if not line.startswith("#"))
    samples = (each for family in text_string_to_metric_families(bare) for each in family.samples)
    return {
        format_series({k: v for k, v in each.labels.items() if v} | {"__name__": each.name}): (
            each.value
        )
        for each in samples
    }


def test_the_real_node_exporter(caplog):
    command = [program("prometheus-node-exporter"), f"--path.procfs={shared('node_exporter/proc')}"]
    command += ["--collector.disable-defaults", "--collector.meminfo"]
    with real_server(lambda port: [*command, f"--web.listen-address=127.0.0.1:{port}"]) as exporter:
        with closing(http.client.HTTPConnection("127.0.0.1", exporter.port)) as connection:
            connection.request("GET", "/metrics")
            expected = by_the_library(connection.getresponse().read().decode())
        found = read(table(exporter))
        check_source(Prometheus, table(exporter, hosts="d1", timeout="60s"))
    assert found.keys() == expected.keys()
    assert 'go_gc_duration_seconds{quantile="0.5"}' in found
    steady = [each for each in found if each.startswith("node_memory")]
    assert len(steady) > 40
    assert all(found[each] == expected[each] for each in steady)
    assert not caplog.messages


@pytest.mark.parametrize("path", ["dcgm-exporter/h100x8.prom", "node_exporter/e2e-output.txt.gz"])
def test_recorded_scrapes(path):
    body = shared(path).read_bytes()
    is_packed = Path(path).suffix == ".gz"
    text = (gzip.decompress(body) if is_packed else body).decode()
    expected = by_the_library(text.replace("\x1c", " "))  # a control character in a DMI string
    found = scrape(body, {"Content-Encoding": "gzip"} if is_packed else None)
    assert len(expected) > 20
    assert found == pytest.approx(expected, rel=0, abs=0, nan_ok=True)


def test_names_and_values_stay_as_exposed():
    found = scrape(
        "# TYPE hits counter\nhits 3\n"
        '# TYPE wait histogram\nwait_bucket{le="1"} 0\nwait_bucket{le="+Inf"} 2\nwait_sum 1e-3\n'
        'size{quantile="0.50"} NaN\nup:high +Inf\nlow -Inf\n\n  # indented\n'
        '{"température.cœur", "le côté"="à } \\"b\\" \\\\n,c=d", e=""} -1.5\n'
        '  spaced { a = "1" , }\t4 \r\ntight{a="x\\ny"}5\nbare{} 6'
    )
    assert math.isnan(found.pop('size{quantile="0.50"}'))
    assert found == {
        "hits": 3,
        'wait_bucket{le="1"}': 0,
        'wait_bucket{le="+Inf"}': 2,
        "wait_sum": 0.001,
        "up:high": math.inf,
        "low": -math.inf,
        '{"température.cœur","le côté"="à } \\"b\\" \\\\n,c=d"}': -1.5,
        'spaced{a="1"}': 4,
        'tight{a="x y"}': 5,
        "bare": 6,
    }


def test_changing_series_and_large_integers_come_out_exactly():
    chance = random.Random(1)
    numbers = [0, -1, 0.1, 1e300, 2**53, 2**53 + 1, -(2**63), 2**64 - 1, 2**64, 1790000000000000001]
    texts = ["", " ", "} 1", '"', "\\", "#", "é", ",", "1"]
    names = []
    with Server(None) as server, Polling(table(server)) as polling:
        for _ in range(60):
            if not names or chance.random() < 0.4:
                labels = ("a" + "".join(chance.choices(texts, k=3)) for _ in range(9))
                names = [format_series({"__name__": "m", "l": each}) for each in labels]
            sent = {name: chance.choice(numbers) for name in names}
            stamp = chance.choice(["", "", f" {round(time.time() * 1000)}"])
            server.answer = reply("".join(f"{name} {sent[name]}{stamp}\n" for name in sent))
            assert polling.tick() == sent


def test_an_exporters_own_labels_never_merge_with_ours():
    body = 'a{host="x"} 1\na{host="y"} 2\nb{host="x",exported_host="y",rack="r"} 3\n'
    assert scrape(body, labels={"rack": "ours"}) == {
        'a{exported_host="x",rack="ours"}': 1,
        'a{exported_host="y",rack="ours"}': 2,
        'b{exported_exported_host="x",exported_host="y",exported_rack="r",rack="ours"}': 3,
    }


def test_a_repeated_series_is_a_problem(caplog):
    assert scrape('a{x="1",y="2"} 1\na{y="2",x="1",z=""} 2\n') == {'a{x="1",y="2"}': 1}
    [line] = caplog.messages
    assert "a series of a comes twice" in line


def test_a_sample_with_a_distant_time_does_not_pose_as_new(caplog):
    now = round(time.time() * 1000)
    body = f"plain 1\nrecent 2 {now}\nold 3 {now - 7_200_000}\nfuture 4 {now + 7_200_000}\n"
    assert scrape(body, max_age="1h") == {"plain": 1, "recent": 2}
    [line] = caplog.messages
    assert "max_age" in line
    assert len(scrape(body, max_age="3h")) == 4
    body = f'a_total 1 {now / 1000} # {{trace="x"}} 5\n# EOF\n'
    headers = {"Content-Type": "application/openmetrics-text"}
    assert scrape(body, headers, max_age="1h") == {"a_total": 1}


def test_keep_drop_and_the_limit(caplog):
    body = "node_a 1\nnode_b 2\nnode_c 3\ngo_a 4\n"
    keys = {"keep": ["node_*"], "drop": ["*_b"], "max_series": 2}
    assert scrape(body, **keys) == {"node_a": 1, "node_c": 3}
    with Server(reply(body)) as server:
        assert "more than 3 series" in failure(table(server, max_series=3), caplog)
        assert "leave none" in failure(table(server, keep=["node_.*"]), caplog)


@pytest.mark.parametrize(
    "line",
    [
        *("b", "b ", "b 1_000", "b one", "b 1 2 3", "b 0x10", "b5", "1b 1", "{} 1", '{x="1"} 1'),
        *('b{x="1" 1', "b{x=1} 1", 'b{x="1",x="2"} 1', 'b{"c"} 1', 'b{x="1"y="2"} 1', "b{x} 1"),
    ],
)
def test_one_bad_line_fails_the_scrape_whatever_came_before(line, caplog):
    with Server(reply("a 1\nb 2\n")) as server, Polling(table(server)) as polling:
        assert polling.tick() == {"a": 1, "b": 2}
        server.answer = reply(f"a 1\n{line}\n")
        assert polling.tick() == {}
        server.answer = reply("a 3\nb 4\n")
        assert polling.tick() == {"a": 3, "b": 4}
    assert "not in Prometheus's text format" in caplog.messages[0]


def test_a_reply_of_too_many_lines_is_not_split(caplog):
    with Server(reply("a 1\n" * 1_000_001)) as server:
        assert "more than 1,000,000 lines" in failure(table(server), caplog)


def test_a_number_that_may_be_cut_off_is_left_out(caplog):
    with Server(Last(b"HTTP/1.0 200 OK\r\n\r\na 1\nb 12")) as server:
        assert read(table(server)) == {"a": 1}
    assert "cut off" in caplog.messages[0]


def test_an_exporter_with_nothing_to_say_is_up(caplog):
    assert scrape("# HELP a Nothing yet.\n") == {}
    assert not caplog.messages
