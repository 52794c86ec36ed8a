"""Time the overview in Chromium, from the request for the page until it is drawn.

python -m benchmarks.pages [NODES ...]
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.servers import TOKEN, Rackloop
from rackloop.client.connection import Connection
from tests.web.made_up_site import write_jobs, write_readings

RUNS = 5
VIEWPORT = {"width": 1366, "height": 768}
START_S = 1  # for which a new browser is still busy with its own start
HISTORY_S, AHEAD_S = 4500, 900
# The page sets these marks. Each is timed after the next frame, so that layout and painting count.
_TIMING = """
window.marks = Promise.all(["room", "drawn", "zoomable"].map((name) => new Promise((resolve) =>
    new PerformanceObserver((list) => list.getEntriesByName(name).length &&
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now())))
    ).observe({type: "mark"}))));
"""


def seconds_to_draw(context, url, nodes):
    """Until the heat map is there, until every panel is, and until a chart takes the pointer."""
    page = context.new_page()
    page.goto(url, wait_until="commit")
    marks = page.evaluate("() => window.marks")
    assert page.locator(".cells a:not(.silent)").count() == nodes
    assert page.locator(".problem:visible").count() == 0
    assert page.locator(".scatterlayer .trace").count() > 0
    page.close()
    return [milliseconds / 1000 for milliseconds in marks]


def visits(chromium, url, nodes):
    """A new profile's first visit, and its third, for which Chromium has kept plotly compiled."""
    options = {"executable_path": shutil.which("chromium"), "viewport": VIEWPORT}
    with (
        tempfile.TemporaryDirectory(prefix="rackloop-bench-") as profile,
        chromium.launch_persistent_context(profile, **options) as context,
    ):
        context.add_init_script(_TIMING)
        context.request.post(f"{url}/sign-in", headers={"Authorization": f"Bearer {TOKEN}"})
        context.add_init_script(f"localStorage.setItem('reader', '{TOKEN}')")
        time.sleep(START_S)
        first, _, third = (seconds_to_draw(context, url, nodes) for _ in range(3))
    return first + third


def measure(chromium, nodes):
    with (
        tempfile.TemporaryDirectory(prefix="rackloop-bench-") as folder,
        Rackloop(Path(folder)) as agent,
        Connection(agent.address, TOKEN) as connection,
    ):
        now_s = int(time.time())
        write_readings(connection, nodes, now_s - HISTORY_S, now_s + AHEAD_S)
        write_jobs(connection, now_s)
        visits(chromium, connection.url, nodes)  # loads the agent's kernels
        runs = [visits(chromium, connection.url, nodes) for _ in range(RUNS)]
    return map(statistics.median, zip(*runs, strict=True))


def main():
    stages = "heat map | every panel | zoomable"
    print(f"| nodes | first visit: {stages} | third visit: {stages} |")
    print("|---" * 7 + "|")
    with sync_playwright() as playwright:
        for nodes in map(int, sys.argv[1:] or (150, 10_000)):
            cells = " | ".join(
                f"{seconds:.2f} s" for seconds in measure(playwright.chromium, nodes)
            )
            print(f"| {nodes:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
