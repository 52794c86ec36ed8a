"""What people type."""

from rackloop.analytics.notifying.matching import parse_matchers, predicate
from rackloop.analytics.templates.functions import Labels
from rackloop.analytics.templates.rendering import render
from rackloop.client import titles
from rackloop.collectors.wire.templates import Naming, Rule
from rackloop.controllers.mapping.allocation import nodes_of_shape
from rackloop.controllers.mapping.grammar import parse_request
from rackloop.controllers.mapping.layout import Layout
from rackloop.core import hostlists, timetext
from rackloop.core.clock import SECOND
from rackloop.core.grid import Steps
from rackloop.storage.config import StoreConfig
from rackloop.storage.promql.engine import Engine
from rackloop.storage.promql.parse import format_query
from rackloop.storage.store import Store
from tests.fuzz.harness import Target
from tests.promql.series import START, write

QUERIES = [
    'sum by (host) (rate(m{host=~"n.*", le!="x"}[5m] offset -1m)) / 2 > bool 0.5',
    "max_over_time(deriv(m[90s])[10m:30s] @ 1700000300) ^ 2 % 7",
    "topk(2, m) or bottomk(1, m) unless on (host) quantile without (le) (0.9, m)",
    'label_replace(m, "a", "$1-${2}", "host", `(n)(\\d+)`) * ignoring (a) group_left () m',
    'histogram_quantile(0.9, m) + scalar(count_values("v", round(m, 0.5))) # note',
    "predict_linear({\"m\", host='n\\x31'}[1h], 60) + quantile_over_time(0.5, m[3m] @ end())",
    "clamp(m, 1, 0x10) + hour(timestamp(m)) + days_in_month(m) - integral_over_time(m[5m], 60)",
    'absent_over_time(x{a="b"}[1m]) or sort_desc(label_join(irate(m[2m]), "j", "-", "host"))',
]


def fuzz_promql(folder):
    def read(text):
        format_query(text)
        engine.grid(text, Steps(START * SECOND, 60 * SECOND, 8))

    with Store.open(StoreConfig(data=folder)) as store:
        values = {time: time * 1.5 for time in range(0, 600, 30)}
        write(store, {f'm{{host="n{n}",le="{le}"}}': values for n in "12" for le in ("1", "+Inf")})
        engine = Engine(store, memory_bytes=1 << 28)
        yield Target(read, QUERIES)


def fuzz_matchers(_folder):
    def read(text):
        return [predicate(each)("r1") for each in parse_matchers(text)]

    yield Target(read, ['severity="critical", rack=~"r[0-9]{1,2}|(?i:x).*"', '{a!~"", b!="é"}'])


def fuzz_alert_templates(_folder):
    def read(text):
        assert isinstance(render(text, Labels({"host": "n1"}), 1234.5, {}, lambda _: [found]), str)

    found = {"Labels": Labels({"a": "b"}), "Value": 1e9}
    seeds = [
        '{{ $labels.host | toUpper }} {{ printf "%8.2f %q %d" $value "a" 3 }} {{- .Value -}}',
        '{{ range $i, $x := query "m" }}{{ $x | value | humanizeDuration }}{{ else }}-{{ end }}',
        '{{ if and (gt $value 1.0) (eq 1 2) }}a{{ else if match "n.*" "n1" }}b{{ end }}{{/* c */}}',
        '{{ humanize 1e3 }}{{ humanize1024 "12" }}{{ humanizeTimestamp 1700000000 }} {{ len "" }}',
        '{{ with $a := reReplaceAll "(n)" "$1" "n1" }}{{ index $labels . }}{{ end }}',
    ]
    yield Target(read, seeds, ())


def fuzz_topic_templates(_folder):
    def read(text):
        template, _, topic = text.partition("\t")
        Naming([Rule.of("#", [template, "a/{metric}"], {})]).name(topic)

    yield Target(read, ["/site/r{rack}/{host}/cpu{cpu}/{metric}\t/site/r1/n1/cpu3/user"])


def fuzz_column_titles(_folder):
    yield Target(titles.title_labels, ['power{host="n\\"1", "a b"="c",}', '{"a.b"}', "watts"])


def fuzz_times(_folder):
    def read(text):
        time_ns = timetext.parse_time(text, START * SECOND)
        assert timetext.parse_time(timetext.format_time(time_ns), 0) == time_ns

    seeds = ["now-1h30m", "0.5d ago", "1700000000.25", "yesterday 9:30", "2026-03-01 14:00 UTC"]
    yield Target(read, [*seeds, "2026-03-01T14:00:00.123456789+01:00"])


def fuzz_hostlists(_folder):
    def read(text):
        hostlists.counts_by_host(text, 3)
        assert len(hostlists.expand(text)) <= hostlists.MOST_HOSTS

    yield Target(read, ["n[01-32],io1", "r[1-2]c[1,3-4]x, login", "8(x2),4"])


def fuzz_mapping(_folder):
    def read(text):
        shape, _, request = text.partition(" ")
        layout = Layout(parse_request(request), nodes_of_shape(shape, None))
        assert set(layout.jobs) - {None} == set(range(len(layout.terms)))

    yield Target(read, ["4x2x8 Enode,A,A", "3x2x4 1node, 2numa,3slots,Enuma,Anuma"])
