"""What the manual shows is what the product takes."""

import ast
import contextlib
import importlib.util
import re
import runpy
import subprocess
import tomllib
from pathlib import Path

import pytest
from cyclopts import CoercionError, MissingArgumentError

from rackloop.cli.main import build_app
from rackloop.client.connection import Connection
from rackloop.client.jobs import put_jobs
from rackloop.collectors.probes import open_probes
from rackloop.core.clock import HOUR, system_clock
from rackloop.core.config import SECTIONS, Config
from rackloop.core.jobs import Job
from rackloop.server.settings import Settings
from rackloop.storage.promql.parse import parse
from tests.agent_process import AgentProcess, wait_until
from tests.cli.examples import commands_in
from tests.cli.in_process import runner

CHECKOUT = Path(__file__).parents[1]
PATHS = {path.name: path for path in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]}
PAGES = {name: path.read_text() for name, path in PATHS.items()}
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PROMQL = re.compile(r"(1 - )?(sum|avg|max|abs|topk|count|i?rate|\w+_over_time)( by \(.*?\) )?\(.*")

NOT_COMMANDS = {"rackloop node HOST", "rackloop export failed: CAUSE"}
# Commands that need nothing but an agent and a job.
RUNNABLE = re.compile(
    r"(query|sensors|status|export|job |report|map|alerts( silence|$| silences)|jobs --"
    r"|hint (predict|status|convert|sites)|control status|model list)"
)
# Those among them that need more: an allocation, another agent or an array of jobs.
NEEDING_MORE = re.compile(r"map (?!.*--shape)|--url|810_3")


def blocks(page, *languages):
    return [text for language, text in BLOCK.findall(PAGES[page]) if language in languages]


def shell_text(page):
    return "".join(blocks(page, "", "sh", "console"))


def spans(page):
    found = re.findall(r"`([^`]+)`", BLOCK.sub("", PAGES[page]))
    return [" ".join(span.replace("\\|", "|").split()) for span in found]


SAMPLES = {
    f"{page} {number}": text
    for page in PAGES
    for number, text in enumerate(blocks(page, "toml"), 1)
    if not re.search(r"entry-points|\[\[operator]]", text)  # these need a plugin's package
}


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_config_loads(sample, tmp_path, monkeypatch):
    text = re.sub(r'{ file = ".*?" }', '{ env = "SECRET" }', SAMPLES[sample])
    assert tomllib.loads(text)
    for variable in re.findall(r'env = "(\w+)"', text):
        monkeypatch.setenv(variable, variable[:16].ljust(16, "x"))
    text = re.sub(r'\b(secret|key) = { env = "\w+" }', r'\1 = { env = "LONG" }', text)
    monkeypatch.setenv("LONG", "ab" * 32)  # those of actuators are longer than any password
    (path := tmp_path / "rackloop.toml").write_text(text)
    settings = Settings.load(path, mqtt="mqtt://broker")
    assert open_probes(settings.pusher, Config.load(path))


def test_the_config_reference_is_current():
    script = runpy.run_path(str(CHECKOUT / "docs/make_configuration.py"))
    assert {title.strip("[]") for title in script["TABLES"]} == set(SECTIONS)
    assert script["Page"]().text() == PAGES["configuration.md"], "run `make docs`"


def test_the_readme_lists_every_page():
    assert {"README.md", *re.findall(r"\(docs/([\w-]+\.md)", PAGES["README.md"])} == set(PAGES)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        linked = PATHS[page].parent / target if target else PATHS[page]
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES)
def test_files_targets_and_benchmarks_exist(page):
    folders = "rackloop|analytics|collectors|controllers|dashboards|storage|tests|deploy|compose"
    for span in spans(page):
        if re.fullmatch(rf"({folders})/[\w/-]+\.(py|service|conf|lua|xz)", span):
            assert (CHECKOUT / span).exists(), span
    code = "\n".join([shell_text(page), *spans(page)])
    for name in re.findall(r"\bbenchmarks\.(?!md)(\w+)", code):
        assert importlib.util.find_spec(f"benchmarks.{name}"), name
    for target in re.findall(r"^make ([\w-]+)", code, re.MULTILINE):
        assert f"\n{target}:" in (CHECKOUT / "Makefile").read_text(), target


def parse_command(arguments):
    _, bound, _ = build_app(arguments).parse_args(arguments, exit_on_error=False)
    if arguments[0] == "query" and "EXPR" not in arguments:
        parse(bound.args[0])


@pytest.mark.parametrize("page", PAGES)
def test_command_lines_parse(page):
    for line in shell_text(page).replace("\\\n", " ").splitlines():
        is_synopsis = " [--" in line
        for arguments in commands_in(re.sub(r"[][]", "", line) if is_synopsis else line):
            parse_command(arguments)
    for span in sorted({*spans(page)} - NOT_COMMANDS):
        for arguments in commands_in(re.sub(r" \[(--.*?|[A-Z]+)]", r" \1", span)):
            # A sentence may name a command without its arguments, or with placeholders for them.
            with contextlib.suppress(MissingArgumentError, CoercionError):
                parse_command(arguments)


@pytest.mark.parametrize("page", PAGES)
def test_promql_parses(page):
    for text in [*spans(page), *shell_text(page).splitlines()]:
        if PROMQL.fullmatch(text) and "SENSOR" not in text:  # which marks dcdbquery's syntax
            parse(text)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_compiles_and_finds_its_imports(page):
    for text in blocks(page, "python"):
        compile(text, page, "exec")
        imports = [node for node in ast.parse(text).body if isinstance(node, ast.ImportFrom)]
        exec(compile(ast.Module(imports, []), page, "exec"), {})


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    """What `make run` starts, with a quicker pusher and the job and site that the examples name."""
    data = tmp_path_factory.mktemp("up") / "data"
    config = '[pusher]\ninterval = "1s"\n[[placement.site]]\nname = "home"'
    with AgentProcess(data, config, command="up") as agent:
        asked = {"name": "lammps_n64", "user": "ada", "nodes": "n[01-04]", "time_limit_s": 7200}
        job = Job(id="4711", state="RUNNING", start_ns=system_clock() - HOUR, **asked)
        with Connection(agent.url, agent.token) as connection:
            assert not put_jobs(connection, [job])
        yield agent


@pytest.fixture
def run(up, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    with runner(up, monkeypatch, capsys) as run:
        wait_until(lambda: "node_load1" in run("sensors").stdout, "the first reading")
        yield run


def test_the_readme_s_first_screen(run):
    said = {each[0]: run(*each).stdout for each in commands_in(blocks("README.md", "sh")[1])}
    assert "loadavg" in said["doctor"]
    assert "node_cpu_seconds_total" in said["sensors"]
    assert "pusher" in said["status"]
    assert "query" in said


def runnable(page):
    lines = ((" ".join(each), each) for each in commands_in(shell_text(page)))
    return [each for line, each in lines if RUNNABLE.match(line) and not NEEDING_MORE.search(line)]


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_examples_run(run, page):
    for arguments in runnable(page):
        answer = run(*arguments)
        assert answer.stdout or answer.stderr, arguments


@pytest.mark.parametrize("page", ["agent.md", "jobs.md", "queries.md"])
def test_requests_by_curl_succeed(up, page):
    [script] = [text for text in blocks(page, "", "sh") if text.startswith("curl")]
    script = script.replace("4711", "4712")  # first, since the port may have those digits
    script = script.replace("http://127.0.0.1:8086", up.url).replace("$AGENT", up.url)
    assert script.count(up.url) == script.count("curl") == script.count("://")
    script = script.replace("curl", "curl -fsS --noproxy '*'")
    env = up.env | {"TOKEN": up.token}
    subprocess.run(["bash", "-ec", script], env=env, check=True)
