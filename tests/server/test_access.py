"""Every route against every credential, and what must stay secret."""

import asyncio
import base64
import re
import socket
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from rackloop.core.clock import SECOND
from rackloop.core.counters import Counters
from rackloop.server.access import Access, Scope
from rackloop.server.agent import _Agent
from rackloop.server.config import AccessConfig, TokenConfig
from rackloop.server.gate import Gate
from rackloop.server.responses import Refused
from rackloop.server.sign_in import LIFETIME_NS, SignIn
from rackloop.server.status import Status
from rackloop.server.uploads import Uploads
from tests.server.calls import (
    READING_ADDRESS,
    TOKENS,
    WRITING_ADDRESS,
    call,
    refused,
    stored,
    write,
)

T = 1_700_000_000_000_000_000
REBOUND = "http://rebound.example"  # a page whose own name now leads to the agent


def calls(methods, folder, names):
    return {(method, folder + name) for method in methods.split() for name in names.split()}


OWN = "/api/rackloop/"
PROMQL = """query query_range series labels label/{name}/values metadata format_query
    status/buildinfo status/runtimeinfo rules query_exemplars"""
ROUTES = {
    "open": calls("GET", "/", "ping sign-in") | {("DELETE", "/sign-in")},
    "any": calls("GET", "/", "health ready query") | {("POST", "/query")},
    "job": calls("POST", OWN, "application/report"),
    "write": calls("POST", "/", "write api/v2/write api/v1/write api/write api/write/")
    | calls("POST", OWN, "frames batch import application/credential"),
    # Of the write scope too, but not for a token that is bound to a host.
    "unbound": calls("POST", OWN, "jobs jobs/start jobs/end slurm/turn leases power/events")
    | calls("POST", OWN, "operators/series operators/samples operators/health"),
    "read": {("GET", "/"), ("GET", "/metrics"), ("GET", "/api/v1/alerts")}
    | {("POST", "/sign-in"), ("GET", "/assets/{number}/{name}")}
    | calls("GET", OWN, "pages jobs/usage.html")
    | calls("GET POST", "/api/v1/", PROMQL)
    | calls("POST", OWN, "grid columns operators/readings")
    | calls("GET", OWN, "status export sensors power alerts alerts/silences")
    | calls("GET", OWN, "models models/version")
    | calls("GET", f"{OWN}hints/", "predict status admit convert where nodes lend sites")
    | calls("GET", f"{OWN}control/", "time inputs loops decisions")
    | calls("GET", OWN, "jobs jobs/groups jobs/usage jobs/energy jobs/occupancy")
    | calls("GET", OWN, "operators operators/states operators/pauses"),
    "control": calls("GET", OWN, "document deletions/{number}")
    | calls("POST", OWN, "document deletions operators/pause operators/resume")
    | calls("GET", f"{OWN}control/", "config orders")
    | calls("POST", f"{OWN}control/", "orders")
    | calls("POST", f"{OWN}models/", "version activate lease problem")
    | calls("POST", f"{OWN}alerts/", "silences unsilence test lease figures")
    | calls("POST", f"{OWN}power/", "cut lift reserve unreserve"),
}
UNROUTED = {("GET", "/no/such/path"), ("DELETE", "/write")}


@pytest.fixture(scope="module")
def router():
    """The agent's own, without a store behind it."""
    parts = MagicMock(clock=lambda: 0)
    parts.uploads = parts.context.uploads = Uploads(SECOND)
    parts.status.routes = lambda: Status.routes(Mock())
    parts.sign_in = SignIn(Mock(), parts.clock)
    return Gate(_Agent._routes(parts), Mock(), Counters()).app.router


def routed(router, *, heads):
    found = {(route.method, route.resource.canonical) for route in router.routes()}
    return {(method, path) for method, path in found if (method == "HEAD") == heads}


def test_no_route_is_left_out_of_these_tests(router):
    assert routed(router, heads=False) == set().union(*ROUTES.values())


def test_no_route_is_left_out_of_the_manual(router):
    manual = (Path(__file__).parents[2] / "docs/agent.md").read_text()
    documented = set()
    for row in manual.partition("## Endpoints")[2].partition("\n## ")[0].splitlines():
        if row.startswith("| `"):
            endpoints, scope = row.split(" | ")[:2]
            for path in re.findall(r"/[^`?]*", endpoints.replace("…/", OWN)):
                documented.add((scope, path))
    assert documented == {
        (scope.replace("unbound", "write*"), path)
        for scope, routes in ROUTES.items()
        for _, path in routes - calls("GET POST", "/api/v1/", PROMQL)
    } | {("read", "/api/v1/*")}


@pytest.fixture
def agent(site_agent):
    return site_agent


def basic(password):
    return {"Authorization": f"Basic {base64.b64encode(f'anyone:{password}'.encode()).decode()}"}


@pytest.mark.parametrize(
    ("caller", "scopes", "refusal"),
    [
        ({}, "open any read write unbound control", None),
        ({"token": None}, "open", 401),
        ({"token": "wrong"}, "open", 401),
        ({"token": TOKENS["reader"]}, "open any read", 403),
        ({"token": TOKENS["writer"]}, "open any write unbound", 403),
        ({"token": TOKENS["node"]}, "open any write", 403),
        ({"token": TOKENS["steerer"]}, "open any control", 403),
        ({"token": None, "source": READING_ADDRESS}, "open any read", 401),
        ({"token": None, "source": WRITING_ADDRESS}, "open any write unbound", 401),
        ({"token": "placeholder", "source": WRITING_ADDRESS}, "open any write unbound", 401),
        ({"token": None, "source": "127.0.0.8"}, "open", 401),
    ],
    ids=str,
)
def test_every_route_demands_its_scope(agent, router, caller, scopes, refusal):
    for scope, routes in (ROUTES | {"any": ROUTES["any"] | UNROUTED}).items():
        heads = {each for each in routed(router, heads=True) if ("GET", each[1]) in routes}
        for method, path in sorted(routes | heads):
            status = call(agent, method, path.format(name="host", number=1), **caller).status
            if scope in scopes.split():
                assert status not in (401, 403, 500), (method, path)
            else:
                assert status == (401 if scope == "job" else refusal), (method, path)


def test_every_way_to_send_a_token(agent):
    secret = TOKENS["writer"]
    for parameters, headers in [
        ("", {"Authorization": f"Bearer {secret}"}),
        ("", {"Authorization": f"token {secret}"}),
        ("", basic(secret)),
        (f"u=anyone&p={secret}", {}),
    ]:
        assert write(agent, "ways v=1", parameters, headers=headers, token=None).status == 204


@pytest.mark.parametrize(
    "header", ["Bearer", "Basic !", "Basic /w==", "Bearer \xff", "Digest x", f"{TOKENS['writer']}"]
)
def test_a_malformed_credential_is_401(agent, header):
    answer = write(agent, "malformed v=1", headers={"Authorization": header}, token=None)
    assert answer.status == 401
    assert "token" in answer.json["error"]


def test_a_bad_token_is_counted_and_answered_in_each_version_s_shape(agent):
    before = refused(agent, "bad_token")
    assert set(call(agent, "POST", "/write", token="wrong").json) == {"error"}
    assert call(agent, "POST", "/api/v2/write", token="wrong").json["code"] == "unauthorized"
    assert refused(agent, "bad_token") == before + 2


@pytest.mark.parametrize("path", ["/write", "/api/v2/write", "/api/rackloop/import"])
@pytest.mark.parametrize("source", [None, WRITING_ADDRESS])
def test_a_bound_token_writes_only_its_own_host(agent, path, source):
    name = f"bound{len(path)}{bool(source)}"
    own = f"{name},host=n1 value=1i {T}"
    body = f"{own}\n{name},host=n2 value=1i {T}\n{name} value=1i {T}\n"
    answer = call(agent, "POST", path, body, token=TOKENS["node"], source=source)
    assert b"other_host" in answer.body
    assert stored(agent, name) == [own]


@pytest.mark.parametrize("origin", ["https://elsewhere.example", "null", "{url}", REBOUND])
def test_a_web_page_cannot_write_with_what_the_browser_lends_it(agent, origin):
    page = {"Origin": origin.format(url=agent.url), "Content-Type": "text/plain"}
    if origin == REBOUND:
        page["Host"] = origin.removeprefix("http://")
    for method, path in ROUTES["write"] | ROUTES["unbound"] | ROUTES["control"]:
        for lent in ({}, basic(agent.token), {"Cookie": f"rackloop_{agent.port}={agent.token}"}):
            options = {"headers": page | lent, "token": None, "source": WRITING_ADDRESS}
            assert call(agent, method, path.format(number=1), "forged v=1", **options).status == 403
    preflight = call(agent, "OPTIONS", "/write", headers=page, token=None, source=WRITING_ADDRESS)
    assert "Access-Control-Allow-Origin" not in preflight.headers
    assert stored(agent, "forged_v") == []
    assert write(agent, "meant v=1", headers=page).status == 204


def by_network(agent, name, **options):
    """The answers to a query, the home page and a write, from the networks that may."""
    options = {"headers": {"Host": name}, "token": None} | options
    pages = ("/api/v1/query?query=1", "/")
    reads = [call(agent, "GET", path, source=READING_ADDRESS, **options) for path in pages]
    return [*reads, write(agent, "by_name v=1", source=WRITING_ADDRESS, **options)]


def test_a_network_needs_no_token_under_the_agents_own_names(agent):
    own = socket.gethostname(), f"{socket.getfqdn()}:80"
    for name in ("10.0.0.1", "[::1]:8086", "localhost:1", "monitor.EXAMPLE.:8086", "", *own):
        assert [each.status for each in by_network(agent, name)] == [200, 200, 204], name


def test_a_page_whose_name_leads_to_the_agent_gets_nothing_from_its_network(agent):
    before = refused(agent, "unknown_name")
    starts = ("", "127.0.0.1.", "localhost.", "monitor.example.", f"{socket.gethostname()}.")
    names = [f"{start}rebound.example:{agent.port}" for start in starts]
    for name in (*names, "a.monitor.example", "localhost:1@rebound.example", ".", "[]"):
        found = by_network(agent, name)
        assert [each.status for each in found] == [403, 403, 204], name  # no browser writes so
        assert "names in [access]" in found[0].json["error"]
    page = {"Host": names[0], "Origin": f"http://{names[0]}"}
    for path, source in (("/api/v1/query?query=1", READING_ADDRESS), ("/write", WRITING_ADDRESS)):
        assert call(agent, "POST", path, source=source, token=None, headers=page).status == 403
    assert refused(agent, "unknown_name") == before + 9 + 1
    with_token = by_network(agent, names[0], token=agent.token)
    assert [each.status for each in with_token] == [200, 200, 204]


def test_the_printed_link_signs_one_browser_in_to_read(agent):
    [link] = re.findall(rf"{agent.url}(/sign-in\S+)", agent.log)
    assert "Set-Cookie" not in call(agent, "GET", "/sign-in?code=guess", token=None).headers
    answer = call(agent, "GET", link, token=None)
    place, reader = answer.headers["Location"].split("=")
    assert (answer.status, place) == (303, "/#/?reader")
    assert "HttpOnly" in answer.headers["Set-Cookie"]
    assert agent.token not in answer.headers["Set-Cookie"]
    browser = {"headers": {"Cookie": answer.headers["Set-Cookie"].split(";")[0]}, "token": None}

    assert call(agent, "GET", "/", **browser).status == 200
    assert call(agent, "GET", "/api/v1/query?query=1", **browser).status == 403
    assert call(agent, "GET", "/api/v1/query?query=1", token=reader).json["data"]["result"]
    assert write(agent, "browser v=1", token=reader).status == 403
    assert "Set-Cookie" not in call(agent, "GET", link, token=None).headers


def test_a_token_buys_a_secret_that_only_reads_and_a_cookie_that_opens_no_data(agent):
    """Every server on the agent's host is sent the cookie, another user's too."""
    answer = call(agent, "POST", "/sign-in")
    cookie, reader = answer.headers["Set-Cookie"], answer.json["reader"]
    assert "HttpOnly" in cookie
    assert agent.token not in cookie + reader
    assert call(agent, "GET", f"{OWN}pages", token=reader).json["may_control"] is False
    assert write(agent, "browser v=1", token=reader).status == 403

    sent = cookie.split(";")[0]
    for thief in ({"headers": {"Cookie": sent}, "token": None}, {"token": sent.split("=")[1]}):
        assert call(agent, "GET", "/", **thief).status == 200
        for method, path in ROUTES["read"] - {("GET", "/"), ("GET", "/assets/{number}/{name}")}:
            assert call(agent, method, path.replace("{name}", "host"), **thief).status == 403, path


@pytest.mark.parametrize("derive", [Access.cookie_for, Access.reader_for], ids=["cookie", "reader"])
def test_what_a_browser_holds_ends_with_its_token(monkeypatch, derive):
    monkeypatch.setenv("SECRET", "a-secret-of-some-length")
    access = Access(AccessConfig(token=[TokenConfig("reader", ["read"], env="SECRET")]))
    request = Mock(headers={}, query={"p": derive(access, "a-secret-of-some-length")})
    assert access.authorise(request, Scope.PAGES).name == "reader"
    access.reconfigure(AccessConfig())
    with pytest.raises(Refused):
        access.authorise(request, Scope.PAGES)


@pytest.mark.parametrize("simulated", [False, True])
def test_only_the_link_to_a_simulation_brings_a_token(simulated):
    access = Access(AccessConfig())
    sign_in = SignIn(access, lambda: 0, lambda: simulated)
    gate = Gate({Scope.OPEN: sign_in.routes()}, access, Counters())
    assert ("token=" in answers(gate, sign_in.link_path).headers["Location"]) == simulated


def test_no_secret_is_in_a_log_page_or_error(agent):
    secrets = [agent.token, *TOKENS.values(), "a-mistyped-secret"]
    seen = []
    for secret in secrets:
        for path in ("/", "/metrics", "/api/rackloop/status", "/write", "/nowhere", "/query"):
            seen.append(call(agent, "GET", f"{path}?p={secret}", token=None).body.decode())
        for malformed in (
            f"POST /write?p={secret} oops HTTP/1.1\r\n\r\n",
            f"GET / HTTP/1.1\r\nAuthorization : Bearer {secret}\r\n\r\n",
        ):
            with socket.create_connection(("127.0.0.1", agent.port)) as raw:
                raw.sendall(malformed.encode())
                assert b" 400 " in raw.recv(100)
    assert not [secret for secret in secrets if secret in "".join([*seen, agent.log])]


def test_the_key_of_job_credentials_can_only_be_emptied(agent):
    path = f"{OWN}document?name=job+credentials+key"
    issued = call(agent, "POST", f"{OWN}application/credential", '{"job": "1", "host": "n1"}')
    assert issued.status == 200
    assert call(agent, "GET", path).body == (1).to_bytes(8, "little") + b"(secret)"
    assert call(agent, "POST", f"{path}&version=1", b"a key of my own").status == 403
    assert call(agent, "POST", f"{path}&version=1", b"").status == 204


def test_a_body_that_is_nested_too_deeply_is_a_bad_request(agent):
    body = '{"operator": {"extra": ' + "[" * 100_000
    answer = call(agent, "POST", f"{OWN}operators/health", body)
    assert (answer.status, answer.json["error"]) == (400, "the body is nested too deeply")


def test_an_update_of_too_many_jobs_is_refused_whole(agent):
    answer = call(agent, "POST", f"{OWN}jobs", '{"jobs": [' + "{}," * 250_000 + "{}]}")
    assert answer.status == 413
    assert "may have 250,000 jobs" in answer.json["error"]


def answers(gate, path):
    async def get():
        async with TestClient(TestServer(gate.app)) as client:
            return await client.get(path, allow_redirects=False)

    return asyncio.run(get())


def test_a_route_without_a_scope_is_closed():
    async def forgotten(request):
        return web.Response(text="reached")

    gate = Gate({}, Access(AccessConfig()), Counters())
    gate.app.router.add_get("/forgotten", forgotten)
    assert answers(gate, "/forgotten").status == 500


@pytest.mark.parametrize(("age_ns", "works"), [(LIFETIME_NS, True), (LIFETIME_NS + SECOND, False)])
def test_the_link_expires(age_ns, works):
    access, times = Access(AccessConfig()), iter([0, age_ns])
    sign_in = SignIn(access, lambda: next(times))
    gate = Gate({Scope.OPEN: sign_in.routes()}, access, Counters())
    assert ("Set-Cookie" in answers(gate, sign_in.link_path).headers) == works
