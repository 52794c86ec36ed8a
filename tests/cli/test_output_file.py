import os
import resource
from contextlib import contextmanager

import pytest

from rackloop.cli import control_key, job
from rackloop.cli.output_file import open_output
from rackloop.core.errors import BadInput
from tests.actuators.trees import SECRET


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def older(tmp_path):
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out/n1.key").write_text("older")
    return path


def test_a_full_disk_costs_no_older_report_or_key(older, tmp_path):
    (secret := tmp_path / "secret").write_text(SECRET)
    with pytest.raises(BadInput, match="too large"), files_of_at_most(9):
        job._save(older, b"<html>" * 9)
    with pytest.raises(BadInput, match="too large"), files_of_at_most(9):
        control_key.key("n1", secret=secret, into=older.parent)
    assert [path.read_text() for path in older.parent.iterdir()] == ["older"]


def test_a_link_is_followed_and_the_mode_kept(older, tmp_path):
    older.chmod(0o640)
    (link := tmp_path / "link").symlink_to(older)
    with open_output(link) as file:
        file.write(b"newer")
    assert (older.read_text(), older.stat().st_mode & 0o777) == ("newer", 0o640)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
def test_a_read_only_file_is_not_replaced(older):
    older.chmod(0o444)
    with pytest.raises(BadInput, match="Permission denied"), open_output(older):
        pass
    assert [path.read_text() for path in older.parent.iterdir()] == ["older"]
