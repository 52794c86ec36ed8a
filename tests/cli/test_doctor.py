import json

import pytest

from rackloop.cli.doctor import doctor
from rackloop.collectors.source import read_kernel_file


def test_doctor_tells_found_absent_and_failed_apart(tmp_path, capsys):
    (tmp_path / "loadavg").write_text("1 2 3 1/2 3\n")
    config = tmp_path / "pusher.toml"
    config.write_text('[[source]]\ntype = "rapl"\n')
    with pytest.raises(SystemExit, match="1"):
        doctor(config=config, procfs=tmp_path, sysfs=tmp_path, format="json")
    found = {each["source"]: each for each in json.loads(capsys.readouterr().out)}
    assert (found["loadavg"]["state"], found["loadavg"]["sensors"]) == ("ok", 3)
    assert [found[name]["state"] for name in ("hwmon", "rapl")] == ["absent", "failed"]
    assert "stat" in found["stat"]["troubles"][0]["what"]


def test_doctor_gives_the_remedy_for_what_it_may_not_read(tmp_path, capsys, monkeypatch):
    def refuse(path):
        if not str(path).endswith("loadavg"):
            return read_kernel_file(path)
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr("rackloop.collectors.sources.proc_file.read_kernel_file", refuse)
    (config := tmp_path / "pusher.toml").write_text('[pusher]\nsources = ["loadavg", "stat"]\n')
    with pytest.raises(SystemExit, match="1"):
        doctor(config=config)
    text = capsys.readouterr().out
    assert "remedy: let the pusher's user read it" in text
    assert text.endswith("1 source failed\n")
