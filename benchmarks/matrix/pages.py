"""The cells of the web pages, in Chromium, from the request until all of a page is drawn."""

from benchmarks.matrix.cells import Cell
from benchmarks.pages import VIEWPORT
from benchmarks.servers import TOKEN

_DRAWN = """
window.drawn = new Promise((resolve) => new PerformanceObserver((list) =>
    list.getEntriesByName("drawn").length && requestAnimationFrame(() => setTimeout(resolve))
).observe({type: "mark"}));
"""


def _visit(rig, context, address):
    page = context.new_page()
    page.goto(f"{rig.connection.url}/#/{rig.fill(address)}", wait_until="commit", timeout=0)
    page.evaluate("() => window.drawn")
    return page


def _signed_in(rig):
    """A browser that has the pages' files already."""
    if "browser" not in rig.kept:
        rig.kept["browser"] = context = rig.browser().new_context(viewport=VIEWPORT)
        rig.callback(context.close)
        context.add_init_script(_DRAWN + f"localStorage.setItem('reader', '{TOKEN}')")
        context.request.post(f"{rig.connection.url}/sign-in", headers=rig.agent.headers())
        _visit(rig, context, "overview").close()
    return rig.kept["browser"]


def page(address, expect):
    name = address.partition("?")[0]

    def run(rig, timed):
        context = _signed_in(rig)
        with timed():
            shown = _visit(rig, context, address)
        try:
            assert not shown.locator(".problem:visible").all_inner_texts()
            assert rig.fill(expect) in (text := shown.locator("main").inner_text()), text[:500]
        finally:
            shown.close()

    return Cell("Page", name, run, name)


CELLS = [
    page("overview", "NodeWarm"),
    page("rack?rack=$rack", "$rack"),
    page("node?host=$host", "$running"),
    page("jobs", "u0"),
    page("job?id=$ended", "Wh"),
    page("alerts", "new fans"),
    page("loops?loop=power", "armed"),
    page("cooling", "Racks armed"),
    page("power", "udget"),
    page("models?model=anomaly", "anomaly"),
    page("query?query=node_load1", "series"),
    page("health", "eries"),
]
