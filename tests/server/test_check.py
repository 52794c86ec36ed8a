"""`rackloop check`, and through it the agent's reading of a config file."""

import re
from pathlib import Path

import pytest

from rackloop.cli.check import check
from rackloop.core.errors import BadInput
from rackloop.server.settings import Settings
from tests.server.calls import rackloop

DOCS = Path(__file__).parents[2] / "docs"
TOKEN = '[[access.token]]\nname = "t"\nscopes = ["read"]\n'


@pytest.fixture
def file(tmp_path):
    (tmp_path / "good.token").write_text("hush-hush\n")
    (tmp_path / "empty.token").write_text("\n")
    (tmp_path / "two.token").write_text("hush\nhush\n")
    return tmp_path / "rackloop.toml"


def test_it_says_what_it_found_and_writes_nothing(file):
    file.write_text(
        '[store]\ndata = "samples"\nretention = "30d"\n'
        '[access]\nwrite_networks = ["10.1.0.0/16"]\n'
        f'{TOKEN}file = "good.token"\n'
        '[[rule]]\nname = "a:b"\nexpr = "sum(x)"\ninterval = "1m"\n'
    )
    result = rackloop("check", file)
    assert result.returncode == 0, result.stderr
    for finding in (
        "127.0.0.1:8086, without TLS",
        f"{file.parent / 'samples'} for 30d",
        "t may read",
        "10.1.0.0/16 may write",
        "a:b runs every 1m",
    ):
        assert finding in result.stdout
    assert "hush" not in result.stdout
    assert not (file.parent / "samples").exists()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[agent", "rackloop.toml"),
        ("[agnet]", "did you mean 'agent'"),
        ('[agent]\nlisen = "a:1"', "did you mean 'listen'"),
        ('[agent]\nlisten = "http://a:1"', "not an address"),
        ('[agent]\nupload_timeout = "0s"', "upload_timeout"),
        ('[agent]\ntls_key = "k"', "both"),
        ('[agent]\ntls_key = "k"\ntls_certificate = "c"', "No such file"),
        ('[agent]\ntls_key = "good.token"\ntls_certificate = "good.token"', "PEM"),
        ('[access]\nread_networks = ["10.0.0.1/8"]', "host bits"),
        ('[access]\nnames = ["http://monitor:8086"]', "without scheme or port"),
        ('[access]\ncontrol_networks = ["10.0.0.0/8"]', "unknown key"),
        (TOKEN, "file or env"),
        (f'{TOKEN}secret = "hush"', "unknown key 'secret'"),
        (f'{TOKEN}file = "absent"', "cannot read"),
        (f'{TOKEN}file = "empty.token"', "no secret"),
        (f'{TOKEN}file = "two.token"', "one line"),
        (f'{TOKEN}env = "NO_SUCH_VARIABLE"', "no secret"),
        (f'{TOKEN}file = "good.token"\n' * 2, "same secret"),
        (f'{TOKEN.replace("read", "admin")}file = "good.token"', "admin"),
        ('[store]\nretention = "a while"', "not a duration"),
        ("[pusher]\nintervall = 5", "did you mean 'interval'"),
        ('[[rule]]\nname = "r"\nexpr = "sum("', "rackloop.toml"),
    ],
)
def test_a_mistake_is_named_without_any_secret(file, text, complaint):
    file.write_text(text)
    with pytest.raises(BadInput, match=complaint) as error:
        check(file)
    assert "hush" not in str(error.value)


@pytest.mark.parametrize("page", ["agent.md", "security.md"])
def test_the_examples_in_the_docs_are_well_formed(file, page):
    examples = re.findall("```toml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        file.write_text(example)
        Settings.load(file)
