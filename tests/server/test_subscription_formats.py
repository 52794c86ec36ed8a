"""What each format's messages become in a store, without a broker."""

import gzip
import json
import random
import struct

import pytest

from rackloop.collectors.wire import messages as wire_messages
from rackloop.collectors.wire.examon import ExamonDecoder
from rackloop.collectors.wire.templates import Naming
from rackloop.core.clock import DAY, EARLIEST, HOUR, LATEST, SECOND
from rackloop.core.counters import Counters
from rackloop.core.labels import Matcher
from rackloop.core.receipt import Receipt
from rackloop.server import subscription_notes as notes
from rackloop.server.export import export_pieces
from rackloop.server.subscription_config import SubscriptionConfig
from rackloop.server.subscription_decoding import Admission, Router
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store
from tests.server.other_senders import T, entry, job, metadata, readings

CONFIGS = [
    SubscriptionConfig("/c/#", "dcdb", ["/c/{host}/{name...}"]),
    SubscriptionConfig("org/#", "examon"),
    SubscriptionConfig("lines/#", "line", ["lines/plain/#", "lines/{host}"]),
    SubscriptionConfig("seconds", "line", ["#"], {"db": "cc"}, "s"),
]
NOW = T + 100 * SECOND
EXAMON = "org/o/node/n1/chnl/data"
TAGS = "chnl=data,host=n1,org=o"


class Site:
    def __init__(self, folder, **settings):
        self.now_ns, self.refused = NOW, {}
        self.store = Store.open(StoreConfig(data=folder, **settings), clock=lambda: self.now_ns)
        self.restart()

    def restart(self):
        self.note, described = notes.recall(self.store, self.now_ns)
        self.router = Router(CONFIGS, described, Counters())
        self.admission = Admission(self.store.catalogue)

    def commit(self, pieces, faults):
        for decoded in pieces:
            samples, receipt, events = self.admission.admit(decoded, self.now_ns, EARLIEST)
            self.store.commit(samples, events)
            self.refused |= receipt.refused
        self.refused |= faults.refused

    def take(self, *messages, retained=False):
        faults, encoded = Receipt(), [(topic.encode(), payload) for topic, payload in messages]
        self.commit(self.router.decode(encoded, self.now_ns, faults, retained), faults)

    def series(self, name):
        return self.store.catalogue.select([Matcher("__name__", "=~", name)])

    def lines(self, name="[^d].*"):
        pieces = export_pieces(self.store, self.series(name), EARLIEST, LATEST, "line")
        return sorted(b"".join(pieces).decode().splitlines())


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    with site.store:
        yield site


def test_a_message_of_too_many_records_costs_no_other(site, monkeypatch, caplog):
    monkeypatch.setattr("rackloop.core.limits.TEXTS", 10)
    monkeypatch.setattr("rackloop.core.limits.VALUES", 100)
    monkeypatch.setattr("rackloop.collectors.wire.examon._MOST_FAULTY", 10)
    site.take(
        ("lines/n1", b'm a=""\n' * 11),
        ("lines/n1", b"m b=1i %d" % T),
        (EXAMON, b'[{"extra":[' + b"1," * 100 + b"1]}]"),
        (EXAMON, b"[" + b"1," * 10 + b"1]"),
    )
    assert (site.lines(), site.refused) == ([f"m,host=n1 b=1i {T}"], {"too_large": 3})
    assert not caplog.records


def test_dcdb_readings_are_exact_and_bare_values_are_stamped_apart(site):
    bare = [("/c/n1/bare", struct.pack("<q", value)) for value in (-7, 8)]
    site.take(readings("/c/n1/a/b", -(2**63), 2**63 - 1), *bare, readings("/c/x", 5))
    assert site.lines() == [
        f"a/b,host=n1 value=-9223372036854775808i {T}",
        f"a/b,host=n1 value=9223372036854775807i {T + 1}",
        f"bare,host=n1 value=-7i {NOW}",
        f"bare,host=n1 value=8i {NOW + 1}",
        f"x,topic=/c/x value=5i {T}",
    ]


def test_a_series_never_mixes_scales_even_within_one_turn(site):
    topic = "/c/n1/temp"
    site.take(
        readings(topic, 45123),
        metadata(topic, SCALE="0.001", unit="C", interval="1000"),
        readings(topic, 45123, start_ns=T + 1),
        metadata(topic, scale="2.5"),
        readings(topic, 3, start_ns=T + 2),
        (f"/DCDB_MAP/{topic}", b"n1.temp"),
        readings(topic, 4, start_ns=T + 3),
    )
    assert site.lines() == [
        f"temp,host=n1 value=45123i {T}",
        f"temp,host=n1,public_name=n1.temp value=4i {T + 3}",
        f"temp,host=n1,scale=0.001,unit=C value=45.123 {T + 1}",
        f"temp,host=n1,scale=2.5 value=7.5 {T + 2}",
    ]
    site.restart()
    assert [each.labels for each in site.router.dcdb.metadata] == [{"public_name": "n1.temp"}]


def test_a_reading_that_comes_again_after_a_crash_does_not_get_a_later_scale(site):
    topic = "/c/n1/temp"
    site.take(metadata(topic, scale="0.001"))
    change = metadata(topic, scale="0.1")
    for _ in range(2):
        site.take(readings(topic, 45000), change, readings(topic, 460, start_ns=T + 1))
        site.restart()
    assert site.lines() == [
        f"temp,host=n1 value=45000i {T}",
        f"temp,host=n1,scale=0.001 value=45 {T}",
        f"temp,host=n1,scale=0.1 value=46 {T + 1}",
    ]


def test_metadata_that_says_nothing_new_is_not_stored(site):
    site.take(("/DCDB_MAP//c/n1/a", b"/c/n1/a"), metadata("/c/n1/b", unit="W"))
    site.restart()
    site.now_ns += SECOND
    site.take(metadata("/c/n1/b", unit="W"))
    assert len(site.lines("dcdb_metadata")) == 1


@pytest.mark.parametrize(("retention", "gap_ns"), [(HOUR, HOUR // 2), (None, 40 * DAY)])
def test_renewed_notes_outlive_the_retention_and_a_long_stop(tmp_path, retention, gap_ns):
    site = Site(tmp_path, retention=retention)
    with site.store:
        site.take(metadata("/c/n1/temp", scale="0.1"))
        client_id = site.note.client_id
        for _ in range(4):
            assert notes.is_due(site.note, retention, site.now_ns)
            note = notes.SessionNote(site.note.client_id, ["/c/#"], site.now_ns)
            site.commit(notes.renewal(note, site.router.dcdb.metadata), Receipt())
            assert not notes.is_due(note, retention, site.now_ns + SECOND)
            site.store.seal()
            site.now_ns += gap_ns
            site.restart()
        assert site.note.client_id == client_id
        assert [each.scale for each in site.router.dcdb.metadata] == [0.1]


def test_metadata_past_the_limit_is_refused_and_the_rest_may_change(site, monkeypatch):
    monkeypatch.setattr("rackloop.collectors.wire.dcdb._DESCRIBED_SENSORS", 2)
    site.take(*(metadata(f"/c/n1/{name}", unit="W") for name in "abc"))
    site.now_ns += 1
    site.take(metadata("/c/n1/a", unit="V"))
    site.restart()
    assert [each.unit for each in site.router.dcdb.metadata] == ["V", "W"]
    assert site.refused == {"too_many_series": 1}


def test_a_change_during_a_renewal_outlasts_it(site):
    site.take(metadata("/c/n1/a", unit="W"))
    site.now_ns += DAY
    renewal = notes.renewal(notes.SessionNote(noted_ns=site.now_ns), site.router.dcdb.metadata)
    site.now_ns += 1
    site.take(metadata("/c/n1/a", unit="V"))
    site.commit(renewal, Receipt())
    site.restart()
    assert [each.unit for each in site.router.dcdb.metadata] == ["V"]


def test_described_sensors_are_named_once_however_many_they_are(site, monkeypatch):
    monkeypatch.setattr(wire_messages, "MEMO_BYTES", 2000)
    site.restart()
    topics = [f"/c/n1/s{number}" for number in range(100)]
    site.take(*(metadata(topic, unit="W") for topic in topics), *(readings(t, 1) for t in topics))
    monkeypatch.delattr(Naming, "rule_of")
    site.take(*(readings(topic, 2, start_ns=T + 1) for topic in topics))
    assert (len(site.lines()), site.refused) == (200, {})


@pytest.mark.parametrize(("room", "reads"), [(1 << 20, 1), (5000, 5), (1, 10)])
def test_an_export_reads_events_as_seldom_as_memory_allows(site, monkeypatch, room, reads):
    topics = [f"/c/n1/s{number:02}" for number in range(40)]
    site.take(*(metadata(topic, unit="W") for topic in topics), *(readings(t, 1) for t in topics))
    site.store.seal()
    expected, asked, read = site.lines(".+"), [], site.store.events
    monkeypatch.setattr("rackloop.server.export._GROUP_SERIES", 4)
    monkeypatch.setattr("rackloop.server.event_groups._READ_BYTES", room)
    monkeypatch.setattr(site.store, "events", lambda *given: asked.append(given) or read(*given))
    assert (site.lines(".+"), len(expected), len(asked)) == (expected, 80, reads)


def test_job_messages_become_starts_and_ends(site):
    site.take(
        job("7_1", T + HOUR + 1, ["/c/n1", "n2"], "ada"),
        job("8", 0, ["/c/n3"], "bob"),
        job("7_1", T + 2),
        job("8", T + 3),  # odd by chance
    )
    events = site.store.events(site.series("dcdb_job"), EARLIEST, LATEST)
    start = {"event": "start", "start_ns": T}
    assert [json.loads(event.text) for event in events] == [
        start
        | {"job_id": "7_1", "user": "ada", "limit_ns": T + HOUR}
        | {"hosts": ["n1", "n2"], "nodes": ["/c/n1", "n2"]},
        start | {"job_id": "8", "user": "bob", "hosts": ["n3"], "nodes": ["/c/n3"]},
        {"event": "end", "job_id": "7_1", "end_ns": T + 2},
        {"event": "end", "job_id": "8", "end_ns": T + 3},
    ]


def test_each_caliper_event_is_a_sample(site):
    site.take(readings("/DCDB_CE//c/n1/cali/:/main/solve", 1, 1))
    assert site.lines() == [f"cali,event=main/solve,host=n1 value=1i {T + at}" for at in (0, 1)]


@pytest.mark.parametrize(
    ("sent", "value"),
    [
        ("61", "61i"),
        ("0", "0i"),
        ("-3", "-3i"),
        ("18446744073709551615", "18446744073709551615u"),
        ("0.1", "0.1"),
        ("1e-05", "0.00001"),
        ("-nan", "NaN"),
        ("True", "1i"),
        ("18446744073709551616", '"18446744073709551616"'),
        ("1e999", '"1e999"'),
        ("12_3", '"12_3"'),
        ("007", '"007"'),
        ("a;{b}", '"a;{b}"'),
    ],
)
def test_examon_values_keep_their_type_and_their_millisecond(site, sent, value):
    site.take((f"{EXAMON}/x", f"{sent};1700000000.007".encode()))
    assert site.lines() == [f"x,{TAGS} value={value} {T + 7_000_000}"]


def test_examon_topics_give_labels_and_commands_are_ignored(site):
    tails = ["core/3/temp", "l2/miss", "host/h/name/z/y", "org/p/w", "id//v"]
    sent = [(f"{EXAMON}/{tail}", b"1;1700000000") for tail in tails]
    site.take(*sent, ("org/o/chnl/cmd", b"-s 2"), (f"{EXAMON}/empty", b";1700000000"))
    assert [line.split()[0] for line in site.lines()] == [
        f"l2/miss,{TAGS}",
        "temp,chnl=data,core=3,host=n1,org=o",
        f"v,topic={EXAMON}/id//v",
        f"w,topic={EXAMON}/org/p/w",
        "y,chnl=data,exported_host=h,exported_name=z,host=n1,org=o",
    ]
    assert not site.refused


def test_examon_json_and_bulk_give_the_series_of_the_topics(site):
    tags = {"org": "o", "node": "n1", "chnl": "data"}
    times = iter(range(T // 10**6 + 1, T))
    single, *bulk = (
        entry("a b", each, next(times), **tags) for each in (2, 2**63, 4.5, "on", None)
    )
    site.take(
        (f"{EXAMON}/a_b", b"1;1700000000.000"),
        ("org/all", json.dumps(single).encode()),
        ("org/all", gzip.compress(json.dumps(bulk).encode())),
    )
    values = ["1i", "2i", f"{2**63}u", "4.5", '"on"']
    expected = [f"a_b,{TAGS} value={each} {T + at * 10**6}" for at, each in enumerate(values)]
    assert (site.lines(), site.refused) == (sorted(expected), {})


def test_a_bad_entry_or_a_nan_costs_a_bulk_message_no_other_entry(site):
    bulk = [entry("a", 1), {"name": "b"}, entry("c", float("nan")), entry("e", 1, "x"), 7]
    site.take(("org/all", json.dumps(bulk).encode()))
    assert site.lines() == [f"a value=1i {T}", f"c value=NaN {T}"]
    assert site.refused == {"bad_request": 2, "bad_timestamp": 1}


def test_lines_get_the_labels_of_their_topics(site):
    line = f"m,host=n1 v=1i {T}".encode()
    site.take(
        ("lines/plain/x", b"\xef\xbb\xbf# note\r\n" + line + b"\r\n"),
        ("lines/n2", line + f'\nm s="a\nb",w=2 {T}'.encode()),
        ("lines/x/y", line),
        ("seconds", b"m v=3 1700000000"),
        ("lines/n3", b"u value=1"),
        ("lines/n3", b"u value=2"),
    )
    assert site.lines() == [
        f'b" {T}',
        f"m,db=cc v=3 {T}",
        f"m,exported_host=n1,host=n2 v=1i {T}",
        f"m,host=n1 v=1i {T}",
        f"m,host=n1,topic=lines/x/y v=1i {T}",
        'm,host=n2 s="a',
        f"m,host=n2 w=2 {T}",
        f"u,host=n3 value=1 {NOW}",
        f"u,host=n3 value=2 {NOW + 1}",
    ]


def test_a_topic_that_cannot_be_a_label_is_refused_and_costs_no_other(site):
    line = f"m,core=1 v=1i,w=2i {T}".encode()
    site.take(("lines/n\t1", line), ("lines/n2", line))
    assert site.lines() == [f"m,core=1,host=n2 v=1i {T}", f"m,core=1,host=n2 w=2i {T}"]
    assert site.refused == {"bad_text": 2}


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (("/c/n1/x", b"123"), "bad_length"),
        (readings("/c/n1/x", 1, start_ns=2**63 + 5), "in_the_future"),
        (readings("/c/n1/x\\", 1), "bad_name"),
        (readings("/c/n1/x\t", 1), "bad_text"),
        (readings("/c/n1/" + "x" * 5000, 1), "name_too_long"),
        (metadata("/c/n1/ok", scale="0"), "bad_metadata"),
        (metadata("/c/n1/ok", scale="nan"), "bad_metadata"),
        (("/DCDB_MAP/METADATA//c/n1/ok", b"{"), "bad_metadata"),
        (("/DCDB_MAP//c/n1/ok", b"\xff"), "bad_metadata"),
        (("/DCDB_JOBDATA/", b'{"jobid": "1", "endtime": "soon"}'), "bad_job"),
        (readings("/DCDB_CE//c/n1/x/:/e", 2), "bad_event"),
        (readings("/DCDB_CE//c/n1/x", 1), "bad_event"),
        (("org/o/x", b"61"), "bad_request"),
        (("org/o/x", b"61;now"), "bad_timestamp"),
        (("org/o/x", b"61;1700000000000"), "wrong_precision"),
        (("org/o/x", json.dumps(entry("x", 1, 1700000000)).encode()), "wrong_precision"),
        (("org/o/x", json.dumps(entry("x", 1, k="a\0b")).encode()), "bad_text"),
        (("org/o/x", b"\xff;1700000000"), "bad_text"),
        (("org/o/x", gzip.compress(b"[]" * 99)[:-9]), "bad_encoding"),
        (("org/o/x", gzip.compress(bytes(1 << 20)) * 65), "too_large"),
        (("org/o/x", b"[" * 100_000 + b"]"), "bad_request"),
        (("lines/n9", b'x s="open'), "unclosed_string"),
        (("lines/n9", b'x s="open\\'), "unclosed_string"),
        (("lines/n9", b"x v=1 1700000000"), "wrong_precision"),
        (("lines/n9", b"x,a=1,a=2 v=1"), "repeated_label"),
    ],
    ids=lambda each: each if isinstance(each, str) else each[0][:20],
)
def test_a_bad_message_is_counted_and_costs_no_other(site, message, cause):
    good = [
        readings("/c/n1/ok", 1),
        ("org/o/ok", b"1;1700000000"),
        ("lines/n2", f'ok value=" ",n=1 {T}'.encode()),
    ]
    site.take(message, *good)
    assert site.refused == {cause: 1}
    assert site.lines() == [
        f"ok,host=n1 value=1i {T}",
        f"ok,host=n2 n=1 {T}",
        f'ok,host=n2 value=" " {T}',
        f"ok,org=o value=1i {T}",
    ]


def test_garbled_messages_meet_no_bug_and_leave_their_neighbours_their_labels(site, monkeypatch):
    monkeypatch.setattr(wire_messages, "MEMO_BYTES", 2000)
    chance = random.Random(1)
    originals = [
        metadata("/c/n1/x", scale="0.5"),
        job("1", 0, ["/c/n1"]),
        ("org/o/x", b"1.5;1700000000.5"),
        ("org/o/x", json.dumps([entry("x", 1, a="b")] * 2).encode()),
        ("lines/n0", b'x,a=b s="t",v=1i 1700000000000000000'),
    ]
    for turn in range(10):
        messages = []
        for number in range(100):
            topic, payload = chance.choice(originals)
            at = chance.randrange(len(payload))
            noise = bytes(chance.choices(b'"\\\n =,;{}[]e9-\xff', k=chance.randrange(3)))
            messages.append(
                (topic, payload[:at] + noise + payload[at + chance.choice([0, 1, 99]) :])
            )
            messages.append(
                (f"lines/h{number}", f'ok value={number}i,s="{turn}" {T + turn}'.encode())
            )
        site.take(*messages)
    assert "internal" not in site.refused
    expected = [f"ok,host=h{n} value={n}i {T + turn}" for n in range(100) for turn in range(10)]
    assert site.lines("ok") == sorted(expected)
    assert len(site.lines("ok_s")) == 1000


def test_a_message_that_meets_a_bug_costs_no_other(site, monkeypatch):
    def picky(self, topic, payload, *_):
        raise RuntimeError("a bug")

    monkeypatch.setattr(ExamonDecoder, "_take_json", picky)
    site.take(("org/o/a", b"1;1700000000"), ("org/o/x", b"{}"), ("org/o/b", b"2;1700000000"))
    assert (len(site.lines()), site.refused) == (2, {"internal": 1})


def test_a_retained_reading_counts_only_with_a_time_of_its_own(site):
    timeless = [("/c/n1/bare", bytes(8)), ("lines/n1", b"bare value=1")]
    site.take(metadata("/c/n1/x", unit="W"), readings("/c/n1/x", 1), *timeless, retained=True)
    assert (site.lines(), site.refused) == ([f"x,host=n1,unit=W value=1i {T}"], {"retained": 2})
