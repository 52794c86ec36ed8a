"""Nothing that people can call is missing from `benchmarks.matrix`."""

import importlib
import inspect
import pkgutil
import re
import typing
from pathlib import Path

import pytest

from benchmarks.matrix import calls, commands, pages, report, routes, streams
from benchmarks.matrix.cells import Cost
from benchmarks.matrix.rig import SETUP, config_text
from benchmarks.matrix.site import SIZES, Site
from rackloop import analytics, application, client
from rackloop.analytics.job_models.predictor import JobPredictor
from rackloop.analytics.models.config import KINDS
from rackloop.cli.main import COMMANDS, build_app
from rackloop.client.frames import Client
from rackloop.client.remote import Remote
from rackloop.controllers import loading
from rackloop.core.config import SECTIONS, Config
from rackloop.server.subscription_config import SubscriptionConfig
from tests.server.test_access import ROUTES

# For the agent and for scikit-learn, not for people.
PLUMBING = {
    "close",
    "connection",
    "outputs",
    "require_sound",
    "signatures",
    "get_feature_names_out",
}


def covered(module, *more):
    cells = [*module.CELLS, *getattr(module, "LAST", []), *more]
    timed, left_out = {cell.covers for cell in cells} - {""}, getattr(module, "LEFT_OUT", {})
    assert timed.isdisjoint(left_out)
    return timed | set(left_out)


def functions_of(owner, module):
    found = inspect.getmembers(owner, inspect.isfunction)
    return {name: it for name, it in found if name[0] != "_" and it.__module__ == module}


def test_every_command():
    def paths(app, path):
        yield from [path] if app.default_command else []
        for name in app:
            yield from [] if name.startswith("-") else paths(app[name], f"{path} {name}")

    listed = {path for name in COMMANDS for path in paths(build_app([name])[name], name)}
    assert covered(commands, *SETUP) == listed


def test_every_route():
    assert covered(routes) == {" ".join(each) for own in ROUTES.values() for each in own}


def test_every_python_call():
    listed = {f"application.{name}" for name in functions_of(application, application.__name__)}
    for owner in (
        Client,
        Remote,
        JobPredictor,
        *(getattr(analytics, n) for n in analytics.__all__),
    ):
        names = functions_of(owner, owner.__module__).keys() - PLUMBING
        listed |= {f"{owner.__name__}.{name}" for name in names}
    for _, short, _ in pkgutil.iter_modules(client.__path__):
        module = importlib.import_module(f"{client.__name__}.{short}")
        for name, function in functions_of(module, module.__name__).items():
            if [*inspect.signature(function).parameters][:1] == ["connection"]:
                listed.add(f"{short}.{name}")
    assert covered(calls) == listed


def test_every_page():
    script = (Path(__file__).parents[1] / "dashboards/web/static/main.js").read_text()
    table = script.partition("const PAGES = {")[2].partition("};")[0]
    assert covered(pages) == set(re.findall(r"(\w+):", table))


def test_every_format_operator_and_loop(tmp_path):
    (path := tmp_path / "site.toml").write_text(config_text(Site(SIZES["small"]), "mqtt://unused"))
    config = Config.load(path)
    assert loading.control_config(config).tables.keys() == (
        loading.control_config(Config({name: {} for name in SECTIONS})).tables.keys() - {"slurm"}
    )
    assert covered(streams) == {
        *("frames", *typing.get_args(typing.get_type_hints(SubscriptionConfig)["format"])),
        *(f"[[{table}]]" for table in loading._SECTIONS if table not in ("model", "cooling")),
        *(f"[[model]] {kind}" for kind in KINDS),
        *("[jobs]", "[[notify]]"),
        *(f"loop {loop.config.name}" for loop in loading.load_loops(config)),
    }


@pytest.fixture
def results():
    def costs(usual, large, on_cassandra):
        figures = [usual, large, usual, on_cassandra]
        return {place: Cost(cpu, cpu, 0, cpu) for place, cpu in zip(PEAKS, figures, strict=True)}

    quick = {("Page", f"quick {n}"): costs(0.001, 0.002, 0.001 * n) for n in range(1, 8)}
    slow = {"linear": costs(1, 10, 10), "square": costs(0.05, 5, 5), "remote": costs(0.1, 0.1, 0.9)}
    return quick | {("Page", name): own for name, own in slow.items()}


PEAKS = {(backend, size): 3e8 for backend in report.BACKENDS for size in ("usual", "10x")}


def test_each_ranking_begins_with_its_worst(results):
    firsts = [line for line in report.gaps(results) if line.startswith("1. ")]
    assert [line.split()[2] for line in firsts] == ["square", "remote", "linear"]


def test_the_table_groups_quick_cells(results):
    lines = list(report.table(results, PEAKS, whole=False))
    assert len({line.count("|") for line in lines}) == 1
    assert "| and the most | 1.0 | 2.0 | 1.0 | 6.0 | 2.0 | 6.0 | 0.0 |" in lines
