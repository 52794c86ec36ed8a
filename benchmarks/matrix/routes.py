"""The cells of the HTTP routes."""

import json
import re
import secrets
from urllib.parse import quote

import msgspec

from benchmarks.matrix.cells import Cell
from benchmarks.matrix.writes import Tick
from rackloop.client import models
from rackloop.client.documents import read_document
from rackloop.core import numbered
from rackloop.core.clock import HOUR

OWN = "/api/rackloop/"
LEFT_OUT = {"GET /sign-in": "its code works once, and it uses no store"}

_FORM = {"Content-Type": "application/x-www-form-urlencoded"}
_POWER = "match[]=host_power_watts"
_DAY = "start=$day_ago&end=$now&step=15m"
_DAY_NS = "since_ns=$day_ago_ns&until_ns=$now_ns"
_LONG = 'query=avg_over_time(meter_watts{meter="3"}[1d])&start=$first_day&end=$now&step=1d'


def route(call, parameters="", expect="", *, body=None, given=None, note="", path=None, repeats=3):
    """The answer must hold `expect`. `given` makes further words, or a body, or headers."""
    method, canonical = call.replace("…/", OWN).split()

    def run(rig, timed):
        words = given(rig) if given else {}
        target = rig.fill(path or canonical, **words)
        query = quote(rig.fill(parameters, **words), safe="=&")
        content, headers = words.get("body"), words.get("headers", {})
        if body == "form":
            content, headers, query = query.encode(), _FORM, ""
        elif body:
            content = rig.fill(body, **words).encode()
        with timed():
            answer = rig.connection.request(method, f"{target}?{query}", None, content, headers)
        assert rig.fill(expect, **words).encode() in answer, answer[:300]
        assert "tick" not in words or words["tick"].is_stored()

    name = f"`{call}`" + (f", {note}" if note else "")
    return Cell("HTTP", name, run, f"{method} {canonical}", repeats)


def prometheus(name, parameters, expect, **more):
    """Each takes GET and a posted form."""
    yield route(f"GET /api/v1/{name}", parameters, expect, **more)
    if "note" not in more:
        yield route(f"POST /api/v1/{name}", parameters, expect, body="form", **more)


def write(call, encode, parameters="", headers=None):
    def given(rig):
        tick = Tick(rig, "by" + re.sub(r"\W", "_", call[5:], flags=re.ASCII) + "_x")
        return {"tick": tick, "body": encode(tick), "headers": headers or {}}

    return route(call, parameters, given=given)


def _numbered_samples(rig):
    tick = Tick(rig, "by_number")
    [body] = numbered.encode_samples(tick.samples(rig.remote.register(tick.labels())), {})
    return {"tick": tick, "body": body}


def _new_series(rig):
    [body] = numbered.encode_labels(Tick(rig, f"new_{secrets.token_hex(4)}").labels())
    return {"body": body}


def _queue(rig):
    site = rig.site
    queue = {"cluster": site.running[0].cluster, "time_ns": rig.stamp_ns()}
    aged = [msgspec.structs.replace(it, priority=secrets.randbelow(10**6)) for it in site.waiting]
    return {"body": msgspec.json.encode({"jobs": site.running + aged, "queue": queue})}


def _fresh_id(rig):
    return {"id": secrets.randbelow(10**6), "until_ns": rig.stamp_ns() + HOUR}


def _after(call, body):
    """A fresh id, with which that call has been made."""

    def given(rig):
        words = _fresh_id(rig)
        rig.connection.request("POST", OWN + call, body=rig.fill(body, **words).encode())
        return words

    return given


def _asset(rig):
    home = rig.connection.request("GET", "/").decode()
    return {"asset": re.search(r"assets/\d+/main\.js", home)[0]}


def _document(rig):
    version, _ = read_document(rig.connection, "notes")
    return {"version": version, "body": secrets.token_bytes(100 * rig.site.nodes)}


def _model(rig):
    number = models.read_model(rig.connection, "forecast").active
    packed = models.fetch_version(rig.connection, "forecast", number)
    return {"version": number, "body": packed.encode()}


def _as_job(rig):
    token = rig.credential(rig.site.running[0], rig.site.hosts[0]).token
    return {"headers": {"Authorization": f"Bearer {token}"}}


def _deletion(rig):
    plan = rig.connection.request("POST", f"{OWN}deletions", body=b'{"selector": "node_state"}')
    return json.loads(plan)


def _order(rig):
    """The one before it is carried out first, since only so many may wait."""
    rig.controller.period("weights")
    return {}


_START = '{"id": "$id", "nodes": "spare$id", "cluster": "other"}'
_SILENCE = (
    '{"id": "s$id", "hosts": "$some_hosts", "matchers": [["a", "=", "b"]], "end_ns": $until_ns}'
)
_CUT, _RESERVE = '{"watts": 1e7}', '{"job": "$id", "watts": 1, "until_ns": $until_ns}'
_EVENT = '{"eventType": "start", "jobInformation": {"id": $id, "tag": "CPU", "nodes": "$host"}}'
_REPORT = '{"process": "p", "safe": {"min_nodes": 1}, "wants_attributes": true}'

CELLS = [
    route("GET /ping"),
    route("GET /health", expect="pass"),
    route("GET /ready", expect="ready"),
    route("GET /query", "q=CREATE DATABASE a", "results"),
    route("POST /query", "q=CREATE DATABASE a", "results"),
    route("GET /", expect="<script"),
    route("GET /assets/{number}/{name}", expect="import", given=_asset, path="/$asset"),
    route("POST /sign-in", expect="reader"),
    route("DELETE /sign-in"),
    route("GET …/pages", expect="dashboards"),
    route("GET /metrics", expect="rackloop_store_series"),
    route("GET …/status", expect="uptime"),
    *prometheus("query", "query=signal:cpu_ratio", "$last_host"),
    *prometheus("query_range", f"query=sum by (rack) (host_power_watts)&{_DAY}", "$rack"),
    *prometheus("query_range", f"query=node_load1&{_DAY}", "$last_host", note="every node's day"),
    *prometheus("query_range", _LONG, '"meter":"3"', note="a meter's history"),
    *prometheus("series", "match[]=node_cpu_seconds_total", "$last_host"),
    *prometheus("labels", "start=$day_ago&end=$now", "rack"),
    *prometheus("label/{name}/values", _POWER, "$last_host", path="/api/v1/label/host/values"),
    *prometheus("metadata", "", "node_load1"),
    *prometheus("format_query", "query=sum(a)by(b)", "sum by"),
    *prometheus("status/buildinfo", "", "version"),
    *prometheus("status/runtimeinfo", "", "startTime"),
    *prometheus("rules", "", "groups"),
    *prometheus("query_exemplars", "query=a", "success"),
    route(
        "POST …/grid",
        "query=node_load1&start_ns=$day_ago_ns&step_ns=300000000000&size=288",
        "$last_host",
        body="form",
    ),
    route("POST …/columns", f"{_POWER}&with=samples", "$last_host", body="form"),
    route("GET …/export", _POWER, "$last_host"),
    route("GET …/sensors", "", "node_load1"),
    route("GET …/sensors", 'match[]={rack="$rack"}', "$host", note="a rack's latest readings"),
    route("GET …/jobs", "since_ns=$day_ago_ns", '"$running"'),
    route("GET …/jobs/groups", "by=user", "node_hours"),
    route("GET …/jobs/usage", "id=$ended", "energy_joules"),
    route("GET …/jobs/usage.html", "id=$ended", "energy_joules"),
    route("GET …/jobs/energy", _DAY_NS, "idle_energy_joules"),
    route("GET …/jobs/occupancy", "since_ns=$hour_ago_ns&until_ns=$now_ns", "$running"),
    route("POST …/jobs", expect='"refused":[]', given=_queue, note="the whole queue"),
    route("POST …/jobs/start", "", "spare$id", body=_START, given=_fresh_id),
    route("POST …/jobs/end", "", "end_ns", body=_START, given=_after("jobs/start", _START)),
    route("POST …/slurm/turn", "cluster=other&position_s=$id", "$id", given=_fresh_id),
    route("GET /api/v1/alerts", expect="NodeWarm"),
    route("GET …/alerts", expect="NodeWarm"),
    route("GET …/alerts/silences", expect="new fans"),
    route("POST …/alerts/silences", "", "s$id", body=_SILENCE, given=_fresh_id),
    route("POST …/alerts/unsilence", "id=s$id", given=_after("alerts/silences", _SILENCE)),
    route("POST …/alerts/test", expect="command", repeats=1),
    route("POST …/alerts/lease"),
    route("POST …/alerts/figures", body='[["leader", "", 1]]'),
    route("GET …/operators", expect="NodeWarm"),
    route("GET …/operators/states", expect="NodeWarm"),
    route("GET …/operators/pauses", expect="NodeWarm"),
    route("POST …/operators/resume", "name=smooth_watts", "smooth_watts", repeats=1),
    route("POST …/operators/pause", "name=smooth_watts", "changed", repeats=1),
    route("POST …/operators/health", body='{"peers": {"delay_ns": $id}}', given=_fresh_id),
    route("POST …/operators/series", given=_new_series),
    route("POST …/operators/samples", given=_numbered_samples),
    route(
        "POST …/operators/readings",
        "query=node_load1&start_ns=$dense_ns&end_ns=$now_ns",
        "$last_host",
        body="form",
    ),
    route("POST …/leases", expect="NodeWarm"),
    route("GET …/models", expect="classifier"),
    route("GET …/models/version", "name=forecast&version=$version", "errors", given=_model),
    route("POST …/models/version", "name=forecast", "errors", given=_model),
    route("POST …/models/activate", "name=forecast&version=$version", given=_model),
    route("POST …/models/problem", "name=classifier", body="number $id", given=_fresh_id),
    route("POST …/models/lease", expect="true"),
    route("GET …/hints/predict", "id=$waiting", "watts_per_node"),
    route("GET …/hints/status", expect="$last_host"),
    route("GET …/hints/admit", expect="$waiting"),
    route("GET …/hints/convert", "from=DAM&to=ESB&nodes=2", "--nodes=8"),
    route("GET …/hints/where", "id=$ended", "--partition"),
    route("GET …/hints/nodes", expect="$last_host"),
    route("GET …/hints/lend", expect="idle node"),
    route("GET …/hints/sites", "nodes=2", "home"),
    route("GET …/control/time", expect="1"),
    route("GET …/control/inputs", expect="node_hwmon_temp_celsius"),
    route("GET …/control/config", expect="budget_watts"),
    route("GET …/control/loops", expect="$last_host"),
    route("GET …/control/decisions", "loop=power&limit=100000", "$last_host"),
    route("GET …/control/orders", "loop=power", "done"),
    route(
        "POST …/control/orders",
        "loop=weights",
        "waiting",
        body='{"action": "resume"}',
        given=_order,
    ),
    route("GET …/power", expect="budget_watts"),
    route("POST …/power/cut", body=_CUT, repeats=1),
    route("POST …/power/lift", body="{}", given=_after("power/cut", _CUT)),
    route("POST …/power/reserve", body=_RESERVE, given=_fresh_id),
    route("POST …/power/unreserve", body='{"job": "$id"}', given=_after("power/reserve", _RESERVE)),
    route("POST …/power/events", body=_EVENT, given=_fresh_id),
    route("POST …/application/credential", "", "job.", body='{"job": "$running", "host": "$host"}'),
    route("POST …/application/report", "", "connected", body=_REPORT, given=_as_job),
    route("POST …/document", "name=notes&version=$version", given=_document),
    route(
        "POST …/document", "name=note $id&version=0", body="a", given=_fresh_id, note="a new one"
    ),
    route("GET …/document", "name=alert silences", "new fans"),
    write("POST /write", Tick.lines),
    write("POST /api/v2/write", Tick.lines, "bucket=b"),
    write("POST /api/v1/write", Tick.remote_write, headers={"Content-Encoding": "snappy"}),
    write("POST /api/write", Tick.cockpit),
    write("POST /api/write/", Tick.cockpit),
    write("POST …/import", Tick.lines),
    write("POST …/batch", lambda tick: tick.batch().encode()),
    write("POST …/frames", Tick.delivery),
    route(
        "POST …/deletions",
        "",
        '"series":$nodes,',
        body='{"selector": "node_load1", "dry_run": true}',
    ),
]
# It leaves the agent busy, so it comes after all else.
LAST = [
    route(
        "GET …/deletions/{number}",
        "",
        "done",
        given=_deletion,
        path=f"{OWN}deletions/$number",
        repeats=1,
    )
]
