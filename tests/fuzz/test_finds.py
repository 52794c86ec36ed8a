"""Inputs that once crashed, hung or were misread."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest

from rackloop.analytics.models.shelves import Shelves
from rackloop.client.credentials import find_token
from rackloop.collectors.broker import Broker
from rackloop.collectors.influx.api import Influx, InfluxError
from rackloop.collectors.influx.bucket import Bucket
from rackloop.collectors.wire.frames import Delivery
from rackloop.core.config import Config, Secret, Section
from rackloop.core.errors import BadInput, Unavailable
from rackloop.core.hostlists import expand
from rackloop.core.models import Packed, Version
from rackloop.server.config import TokenConfig
from rackloop.server.settings import Settings
from rackloop.server.tokens import read_secret
from rackloop.simulator.curves import read_zeus
from rackloop.storage.backends.cassandra_secrets import read_password
from rackloop.storage.config import CassandraConfig, StoreConfig
from rackloop.storage.jobs import events
from rackloop.storage.store import Store
from tests.fuzz.messages import fuzz_mqtt_packets
from tests.jobs.test_job_files import jobs_of, read
from tests.wire.remote_write_fuzz import Decoding

TIME = "2026-03-14T09:30:00"


@pytest.mark.parametrize("time", [TIME, "1790000000"])
def test_a_bar_in_a_name_after_many_times_is_placed_at_once(time):
    header = "JobID|Submit|Eligible|Start|End|JobName|NodeList"
    [job] = jobs_of(f"{header}\n7|{time}|{time}|{time}|{time}|a|b|n1\n")
    assert (job.name, job.nodes) == ("a|b", "n1")


@pytest.mark.parametrize(
    ("value", "cause"),
    [("9" * 5000, "digits"), ("[" * 500_000, "nested"), ("1e" + "9" * 30, "out of range")],
    ids=["long", "deep", "huge"],
)
@pytest.mark.parametrize("padding", [0, 65_000])  # across the pieces that are read
def test_json_that_its_parser_cannot_bear_is_refused(value, cause, padding):
    with pytest.raises(BadInput, match=cause):
        read(f'{{"jobs": [{" " * padding}{{"job_id": {value}}}]}}')


def test_a_job_with_a_deeply_nested_field_costs_no_other():
    sound = '{"job_id": 7, "job_state": "PENDING"}'
    odd = f'{{"job_id": 8, "job_state": ["PENDING", {"[" * 1500}{"]" * 1500}]}}'
    listing = read(f'{{"jobs": [{odd}, {sound}]}}')
    assert ([job.id for job in listing.jobs], len(listing.faults)) == (["7"], 1)


def test_a_size_beyond_any_float_costs_only_its_cell():
    listing = read(f"JobID|Start|End|NodeList|ReqMem\n7|{TIME}|{TIME}|n1|{'4' * 300}Gn\n")
    assert [(job.id, job.memory_bytes) for job in listing.jobs] == [("7", None)]
    assert any("ReqMem" in note for note in listing.notes)


@pytest.mark.parametrize(
    "packet", [b"\x30\3\0\5a" + b"\xd0\0" * 9, b"\x30\0", b"\x90\0", b"\x30" + b"\x91" * 5], ids=str
)
def test_a_malformed_mqtt_packet_ends_the_connection(packet):
    with pytest.raises(Unavailable, match="malformed"):
        next(fuzz_mqtt_packets(None)).read(packet)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'[store]\ndata = "~no such user/data"', "unknown user"),
        (rb'rules.files = ["\u0000"]', "NUL"),
        (b"a = " + b"[" * 5000, "recursion"),
        (b"a = " + b"9" * 5000, "digits"),
        ("[store]".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_odd_config_gets_a_message(tmp_path, content, cause):
    (path := tmp_path / "rackloop.toml").write_bytes(content)
    with pytest.raises(BadInput, match=f"rackloop.toml.*{cause}"):
        Settings.load(path)


def test_a_short_hostlist_cannot_expand_to_gigabytes():
    assert expand("x" * 254 + "[1-2]") == ["x" * 254 + "1", "x" * 254 + "2"]
    for hostlist in ("x" * 4000 + "[1-1000000]", "[1]" * 4000 + "[1-1000000]"):
        with pytest.raises(BadInput, match="more than 255 characters"):
            expand(hostlist)


def test_a_delivery_of_millions_of_frames_is_refused_unread():
    opening = b"\x92\xa1s\xdd" + (2_000_000).to_bytes(4)
    with pytest.raises(ValueError, match="length <= 100000"):
        msgspec.msgpack.decode(opening + b"\xc1" * 2_000_000, type=Delivery)


def test_a_huge_event_of_a_job_is_refused_unread():
    with pytest.raises(BadInput, match="4 MiB"):
        events.start(None, b"[" * (5 << 20), 0)


@pytest.mark.parametrize("error", [float("nan"), float("inf")])
def test_a_version_with_an_error_that_is_no_number_leaves_the_shelf_readable(tmp_path, error):
    fields = dict.fromkeys(Version.__struct_fields__, 0) | {"errors": {"model": error}}
    with Store.open(StoreConfig(data=tmp_path)) as store:
        shelves = Shelves(store.documents)
        with pytest.raises(BadInput, match="finite"):
            shelves.add("m", Packed(Version(**fields), b"estimator"))
        assert shelves.read("m").versions() == []


def test_a_row_of_totals_is_no_gpu_curve(tmp_path):
    columns = "\ufeffdataset,network,batch_size,optimizer,power_limit,time_per_epoch,average_power"
    rows = f"{columns}\na,b,8,c,100,20,95\na,b,8,c,200,12,180\n"
    (path := tmp_path / "curves.csv").write_text(rows)
    assert read_zeus(path).highest_watts == 200
    path.write_text(f"{rows}Total,,,,300,32,275\n")
    with pytest.raises(BadInput, match="Total"):
        read_zeus(path)


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(f"HTTP/1.0 403 No\r\n\r\nno {self.headers['Authorization']}".encode())


@pytest.mark.parametrize(
    "login", [{"token": Secret("hush-hush")}, {"user": "u", "password": Secret("hush")}], ids=len
)
def test_a_server_that_quotes_the_request_puts_no_secret_in_an_error(login):
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        bucket = Bucket(url=f"http://127.0.0.1:{server.server_port}", name="b", **login)
        with (
            contextlib.closing(Influx(bucket, 60)) as influx,
            pytest.raises(InfluxError, match=r"403: no \w+ \.\.\.$"),
        ):
            list(influx.query("SHOW MEASUREMENTS"))


class Login(Section, frozen=True):
    password: Secret


SECRET_READERS = {
    "config": lambda path: Config().convert({"password": {"file": str(path)}}, Login, "").password,
    "owner": lambda _: find_token(),
    "token": lambda path: read_secret(TokenConfig("reader", ["read"], file=path)),
    "mqtt": lambda path: Broker.load("mqtt://broker", "n1", path).password,
    "cassandra": lambda path: read_password(CassandraConfig(username="u", password_file=path)),
}


@pytest.mark.parametrize("reader", SECRET_READERS)
def test_a_secret_file_reads_alike_however_it_was_saved(reader, tmp_path, monkeypatch):
    monkeypatch.delenv("RACKLOOP_TOKEN", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (path := tmp_path / "rackloop/token").parent.mkdir()
    for saved in ("hush up", "\ufeffhush up\r\n", "\n hush up \t\n\n"):
        path.write_bytes(saved.encode())
        assert SECRET_READERS[reader](path) in ("hush up", Secret("hush up"))
    for content in ("hush".encode("utf-16"), "hush".encode("utf-16-le"), b"hush" * 20_000):
        path.write_bytes(content)
        with pytest.raises(BadInput, match=r"save it as UTF-8|at most") as raised:
            SECRET_READERS[reader](path)
        assert "hush" not in str(raised.value)


def test_malformed_metadata_is_refused_every_time():
    decoding = Decoding()
    for _ in range(2):
        with pytest.raises(BadInput, match="metadata is malformed"):
            decoding.rows(1, b"\x1a\x03\x0a\x01a")  # its type is a text
