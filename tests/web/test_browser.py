"""The pages in Debian's Chromium, against a real agent. A console error fails a test."""

import json
import re
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, quote

import pytest
from playwright.sync_api import expect, sync_playwright

from rackloop.client.connection import Connection
from tests.agent_process import AgentProcess, wait_until
from tests.server.calls import call, rackloop, stored
from tests.shared_data import program
from tests.web.made_up_site import MARKUP, write_jobs, write_readings

PATIENCE_MS = 60_000
NODES = 48
TWINS_S = int(time.time()) - 4 * 3600  # out of the other tests' sight
READER = "a-token-that-only-reads"
CONFIG = """
[[access.token]]
name = "reader"
scopes = ["read"]
env = "READER"

[[check]]
name = "PartWarm"
interval = "2s"
expr = 'node_hwmon_temp_celsius{host="n002"}'
above = 0
labels.severity = "critical"
annotations.summary = "<i>{{ $labels.host }}</i> is warm"

[[cooling]]
name = "water"
by = "rack"
interval = "2s"
component = [{ expr = "last_over_time(node_hwmon_temp_celsius[1h])", hot = 1, critical = 2 }]
"""


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    process = AgentProcess(tmp_path_factory.mktemp("web") / "data", CONFIG)
    process.env["READER"] = READER
    with process, Connection(process.url, process.token) as connection:
        now_s = int(time.time())
        # Into the future, so that nothing goes stale while a slow machine runs the tests.
        write_readings(connection, NODES - 1, now_s - 900, now_s + 900)
        lines = [f"node_hwmon_temp_celsius,host=n048,rack=r2 value=50 {now_s - 310}"]
        markup = re.sub("[ =]", r"\\\g<0>", MARKUP)
        for ago in (60, 30, 0):
            lines += [f"odd,name={markup} value={ago} {now_s - ago}"]
            signature = "model:signature,model=nodes,host=n001,part=real,block=0"
            lines += [f"{signature} value=0.5 {now_s - ago}"]
        for cluster, watts in {"a": 100, "b": 300}.items():
            lines += [
                f"host_power_watts,host=twin,rack=r2,cluster={cluster} value={watts} {TWINS_S}"
            ]
        connection.request("POST", "/write", {"precision": "s"}, "\n".join(lines).encode())
        write_jobs(connection, now_s)
        yield process


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    path = program("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as it:
        yield it


class Tab:
    def __init__(self, context, url):
        self.url, self.errors = url, []
        self.page = page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda it: it.type == "error" and self.errors.append(it.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def open(self, address):
        self.page.goto(f"{self.url}/#/{address}")
        return self.drawn()

    def drawn(self):
        self.page.wait_for_selector("body[aria-busy=false]")
        return self.page

    def parameters(self):
        return {key: own for key, [own] in parse_qs(self.page.url.partition("?")[2]).items()}

    def forgive(self, status):
        """Chromium logs every refusal, even one that the page expects."""
        self.errors[:] = [text for text in self.errors if str(status) not in text]


@pytest.fixture(scope="module")
def reader(browser, agent):
    """One tab for most tests, since a new one loads plotly anew."""
    with browser.new_context(timezone_id="Asia/Kolkata") as context:
        headers = {"Authorization": f"Bearer {READER}"}
        secret = context.request.post(f"{agent.url}/sign-in", headers=headers).json()["reader"]
        tab = Tab(context, agent.url)
        tab.open(f"health?reader={secret}")  # as the printed link leads there
        assert tab.parameters() == {}
        yield tab


@pytest.fixture
def tab(reader):
    reader.errors.clear()
    yield reader
    assert reader.errors == []


def panel(page, title):
    return page.locator(f"[data-panel='{title}']")


def test_a_walk_from_the_overview_to_a_rack_a_node_and_a_job(tab):
    requests = []
    tab.page.on("request", lambda request: requests.append(request.url))
    held = []
    tab.page.goto("about:blank")
    tab.page.route("**/plotly.min.js", lambda route: held.append(route))
    page = tab.open("")
    expect(page.locator(".cells a")).to_have_count(NODES)
    expect(page.locator(".cells a.silent")).to_have_attribute("aria-label", "n048: no reading")
    expect(page.locator(".stat").first).to_contain_text("kW")
    expect(panel(page, "Power by rack").locator(".sketch .curve:visible")).to_have_count(2)
    wait_until(lambda: held or page.wait_for_timeout(20), "the request for plotly")
    held[0].continue_()
    expect(panel(page, "Power by rack").locator(".scatterlayer .trace")).to_have_count(2)
    expect(page.locator(".sketch")).to_have_count(0)
    page.unroute_all()

    page.locator(".rack header").get_by_text("r1").click()
    expect(page.locator("h1")).to_have_text("Rack r1")
    expect(page.locator(".cells a")).to_have_count(40)
    page.get_by_role("button", name="Power").click()
    expect(page.locator(".cells a").first).to_contain_text(" W")

    page.locator(".cells a").first.click()
    expect(page.locator("h1")).to_contain_text("n001")
    expect(page.locator(".heatmap", has_text="Signature levels").locator("image")).to_be_visible()

    page.get_by_role("link", name="1", exact=True).and_(page.locator("td a")).click()
    expect(page.locator("h1 .subtitle")).to_have_text(MARKUP)
    expect(page.locator(".stat", has_text="Energy")).to_contain_text("Wh")
    expect(page.locator("tbody tr")).to_have_count(4)
    assert tab.drawn().locator("main img").count() == 0
    assert [url for url in requests if not url.startswith((tab.url, "data:", "blob:"))] == []


def test_hosts_of_one_name_in_two_clusters_are_two_nodes(tab):
    page = tab.open(f"overview?since=10m&until={datetime.fromtimestamp(TWINS_S + 5, UTC):%FT%TZ}")
    expect(page.locator(".cells a")).to_have_text(["twin100 W", "twin300 W"])
    page.locator(".cells a").last.click()
    expect(page.locator("h1")).to_contain_text("cluster b")
    expect(page.locator(".stat .value").first).to_have_text("300 W")
    page.get_by_role("link", name="In a").click()
    expect(page.locator(".stat .value").first).to_have_text("100 W")


def test_jobs_are_found_by_any_field(tab):
    page = tab.open("jobs")
    ids = page.locator("tbody td:first-child")
    expect(ids).to_have_text(["2", "1", "3"])
    page.get_by_label("Search jobs").fill("user1")
    expect(ids).to_have_text(["1"])
    expect(page.locator("tbody .clipped")).to_have_text(MARKUP)
    page.get_by_role("link", name="1 by name").click()
    expect(ids).to_have_text(["3"])
    page.get_by_label("Search jobs").fill("host:n[005-006]")
    expect(ids).to_have_text(["2"])
    page.get_by_role("button", name="Ended").click()
    expect(page.get_by_text("No job matches")).to_be_visible()
    assert tab.parameters() == {"search": "host:n[005-006]", "state": "ended"}


def test_a_query_is_completed_run_and_zoomed(tab):
    page = tab.open("query")
    field, options = page.get_by_label("PromQL query"), page.get_by_role("option")
    for typed, first in [("host_pow", "host_power_watts"), ("{ra", "rack")]:
        field.press_sequentially(typed)
        expect(options.first.locator("span").first).to_have_text(first)
        field.press("Tab")
    expect(options.locator("span:first-child")).to_have_text(["r1", "r2"])
    options.last.click()
    field.press_sequentially("}\n")
    expect(page.get_by_text("7 series")).to_be_visible()
    assert tab.parameters() == {"query": 'host_power_watts{rack="r2"}'}

    box = tab.drawn().locator(".chart:visible .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 3 / 4, box["y"] + 50, steps=3)
    page.mouse.up()
    page.wait_for_url(re.compile("until="))
    since, until = (datetime.fromisoformat(tab.parameters()[end]) for end in ("since", "until"))
    assert (until - since).total_seconds() == pytest.approx(1800, abs=30)
    page.go_back()
    expect(page.locator("button.time")).to_have_text("Last 1 h")


@pytest.mark.parametrize("view", ["lines", "heat", "table"])
def test_a_label_like_markup_stays_text(tab, view):
    page = tab.open(f"query?query=odd or vector(1)&view={view}")
    shown = {"lines": ".legend", "heat": ".ytick", "table": "td"}[view]
    expect(page.locator(f"{shown}:visible", has_text=MARKUP[:10])).to_be_visible()
    assert page.locator("main img").count() == 0


def test_a_page_says_what_it_leaves_out(tab, agent):
    old_s = TWINS_S - 86400
    with Connection(agent.url, agent.token) as connection:
        lines = "".join(f"many,n={n:04} value={n} {old_s}\n" for n in range(1001))
        connection.request("POST", "/write", {"precision": "s"}, lines.encode())
    address = f"query?until={datetime.fromtimestamp(old_s + 60, UTC):%FT%TZ}&since=1h&query=many"
    result = tab.open(f"{address}<1000").locator(".result")
    expect(result).to_contain_text(re.compile("^1,000 series, a point every 20 s.*40 highest of"))
    expect(result.locator(".notice")).to_have_count(0)
    tab.open(f"{address}&view=heat")
    expect(result).to_contain_text(re.compile("^Over 1,000 series.*Only the first.*200 highest"))

    listing = {"total": 2001, "other_jobs": 0, "jobs": [{"id": "1", "state": "PENDING"}] * 2000}
    tab.page.route("**/jobs?*limit=2000", lambda route: route.fulfill(json=listing))
    expect(tab.open("jobs?limit=9999").locator(".notice")).to_contain_text("Only the first 2,000")
    tab.page.unroute_all()


def test_a_node_s_page_has_its_own_alerts(tab):
    alerts = tab.page.locator("ul.alerts:visible")
    tab.open("node?host=n002&cluster=any")
    expect(alerts).to_contain_text("PartWarm")
    tab.open("node?host=n001")
    expect(alerts.filter(has_text="PartWarm")).to_have_count(0)


def test_times_are_in_the_browser_s_zone(tab):
    page = tab.open("query?query=time()&since=2026-03-01T00:00:00Z&until=2026-03-01T06:00:00Z")
    expect(page.locator("button.time")).to_have_text("1 Mar, 05:30 – 11:30")  # noqa: RUF001
    expect(page.locator(".chart:visible .xtick text").first).to_have_text("05:30")
    page.locator("button.time").click()
    page.get_by_label("From").fill("2026-03-01T07:30")
    page.get_by_role("button", name="Show", exact=True).click()
    assert tab.parameters()["since"] == "2026-03-01T02:00:00Z"


@pytest.mark.parametrize(
    ("address", "text"),
    [
        ("query?query=sum(", "parse"),
        ("query?query=no_such_sensor", "No data"),
        ("job?job_id=2", "lattice"),
        ("job?id=3", "pending"),
        ("job?id=404", "No job has this id"),
        ("node?host=" + quote('a"} or {b'), "no readings"),
        ("models?since=nonsense&until=0", "No models yet"),
        ("constructor", "leads nowhere"),
        ("health", "Up for"),
    ],
)
def test_a_page_says_what_there_is_or_what_is_wrong(tab, address, text):
    expect(tab.open(address).locator("main")).to_contain_text(text)
    tab.forgive(400 if text == "parse" else 404)


def test_a_page_says_when_the_agent_is_away_and_recovers(tab):
    page = tab.open("jobs")
    page.route("**/api/**", lambda route: route.abort())
    page.keyboard.press("r")
    expect(page.get_by_text("The agent does not answer")).to_be_visible()
    page.unroute("**/api/**")
    page.keyboard.press("r")
    expect(page.get_by_text("The agent does not answer")).to_be_hidden()
    tab.forgive("ERR_FAILED")


def test_a_loop_shows_its_mode_and_reasons(tab, agent):
    wait_until(lambda: call(agent, "GET", "/api/rackloop/control/decisions?loop=water").json)
    page = tab.open("loops")
    expect(page.locator(".loop h2.section")).to_contain_text("observe")
    expect(page.locator("tbody tr", has_text="r2")).to_contain_text("critical")


def test_the_keyboard_is_enough(tab):
    page = tab.open("")
    page.locator(".cells a").first.focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("n002")
    page.keyboard.type("/r2")
    expect(page.get_by_role("option").first).to_have_text("r2rack")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Rack r2")
    page.keyboard.press("d")
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 17, 23)")


def test_a_job_saved_as_a_file_needs_nothing_else(tab, agent, tmp_path):
    with tab.open("job?id=1").expect_download() as download:
        tab.page.get_by_text("Save as HTML").click()
    assert download.value.suggested_filename == "job-1.html"
    path = tmp_path / "job.html"
    assert rackloop("job", "1", "--html", path, env=agent.env).returncode == 0
    tab.page.goto("about:blank")
    requests = []
    tab.page.on("request", lambda request: requests.append(request.url))
    tab.page.goto(path.as_uri())
    page = tab.drawn()
    expect(page.locator("h1 .subtitle")).to_have_text(MARKUP)
    assert page.locator(".series:visible .scatterlayer .trace").count() == 3
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_a_simulation_says_so_and_offers_its_faults(tab, agent):
    site = call(agent, "GET", "/api/rackloop/pages").json | {"simulated": True, "may_control": True}
    fault = {"name": "pump", "title": "Fail a pump", "undo": "Mend it", "help": "", "active": False}

    def set_off(route):
        fault.update(route.request.post_data_json)
        route.fulfill(status=204)

    page = tab.page
    page.goto("about:blank")
    page.route("**/api/rackloop/pages", lambda route: route.fulfill(json=site))
    status = {"faults": [fault], "mails": [{"number": 1, "time_ns": 0, "subject": "No flow"}]}
    page.route("**/api/rackloop/demo", lambda route: route.fulfill(json=status))
    page.route("**/api/rackloop/demo/faults", set_off)
    expect(tab.open("jobs").locator(".simulated")).to_contain_text("Simulated")
    page.get_by_role("button", name="Fail a pump").click()
    expect(page.get_by_role("button", name="Mend it")).to_be_visible()
    page.get_by_role("button", name="Mail (1)").click()
    query = page.get_by_role("link", name="No flow").get_attribute("href").partition("?")[2]
    assert call(agent, "GET", f"/api/rackloop/status?{query}", token=None).status == 200
    page.goto("about:blank")
    page.unroute_all()


def test_signing_in_silencing_an_alert_and_signing_out(browser, agent):
    with browser.new_context() as context:
        # Never answered: compiling it would take as long as the rest of the test.
        context.route("**/plotly.min.js", lambda route: None)
        tab = Tab(context, agent.url)
        page = tab.page
        page.goto(f"{agent.url}/#/alerts")
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("does not know that token")
        page.get_by_label("Token").fill(READER)
        page.keyboard.press("Enter")
        expect(page.get_by_text("<i>n002</i> is warm")).to_be_visible()

        page.get_by_role("button", name="Silence", exact=True).click()
        page.get_by_label("Why").fill(MARKUP)
        page.keyboard.press("Enter")
        page.get_by_label("Token", exact=True).fill(agent.token)
        page.keyboard.press("Enter")
        expect(page.locator(".alerts .badge")).to_have_text("silenced")
        [silence] = call(agent, "GET", "/api/rackloop/alerts/silences").json
        assert ["host", "=", "n002"] in silence["matchers"]
        assert (silence["comment"], silence["author"]) == (MARKUP, "owner")
        assert (silence["end_ns"] - silence["start_ns"]) / 3600e9 == pytest.approx(2, abs=0.1)
        page.get_by_role("button", name="End").click()
        expect(page.get_by_text("No silences")).to_be_visible()

        other = context.new_page()
        other.goto(f"{agent.url}/#/jobs")
        other.get_by_role("button", name="Sign out").click()
        for each in (other, page):
            expect(each.get_by_role("button", name="Sign in")).to_be_visible()
        other.close()
        assert page.evaluate("sessionStorage.getItem('token')") is None
        assert page.evaluate("localStorage.getItem('reader')") is None

        # With the cookie alone, as after the site's data has been cleared.
        context.request.post(f"{agent.url}/sign-in", headers={"Authorization": f"Bearer {READER}"})
        page.reload(wait_until="commit")
        expect(page.get_by_role("button", name="Sign in")).to_be_visible()
        assert context.cookies() == []
        tab.forgive(401)
        tab.forgive(403)
        assert tab.errors == []


class _BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()

    def log_message(self, *_):
        pass


def test_a_page_of_another_origin_cannot_write(reader, agent):
    """On another port of the same host, so the browser does lend it the owner's cookie."""
    silence = json.dumps({"id": "forged", "hosts": "n001", "end_ns": 2**62})
    attempts = [("/write", "forged v=1"), ("/api/rackloop/alerts/silences", silence)]
    context = reader.page.context
    context.request.post(f"{agent.url}/sign-in", headers={"Authorization": f"Bearer {agent.token}"})
    with HTTPServer(("127.0.0.1", 0), _BlankPage) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        reader.page.goto(f"http://127.0.0.1:{server.server_port}")
    for path, body in attempts:
        with reader.page.expect_response(agent.url + path) as answer:
            reader.page.evaluate(
                """([url, body]) => void fetch(url,
                {method: "POST", mode: "no-cors", credentials: "include", body}).catch(() => {})""",
                [agent.url + path, body],
            )
        assert answer.value.status == 403
    assert stored(agent, "forged_v") == []
    assert b"forged" not in call(agent, "GET", "/api/rackloop/alerts/silences").body
