"""Having Prometheus's own tool confirm what rackloop made of some rules."""

import subprocess

import yaml

from tests.shared_data import program


def confirm(folder, rule_files, case):
    test = {"rule_files": [*map(str, rule_files)], "tests": [{"interval": "1m", **case}]}
    # Otherwise it takes the groups in a random order, and a rule may see the step before.
    files = [yaml.safe_load(file.read_text()) for file in rule_files]
    test["group_eval_order"] = [group["name"] for each in files for group in each["groups"]]
    (path := folder / "promtool.test").write_text(yaml.safe_dump(test))
    command = [program("promtool"), "test", "rules", path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, (result.stdout + result.stderr)[:6000]
