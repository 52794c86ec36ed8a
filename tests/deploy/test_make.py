"""A set-up that failed is not in the way of the next."""

import subprocess
from pathlib import Path

MAKE = ["make", "-f", Path(__file__).parents[2] / "Makefile"]


def test_an_unfit_python_is_refused_before_it_makes_a_venv(tmp_path):
    command = [*MAKE, ".venv/bin/pip", "PYTHON=false"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "3.11 or later" in done.stdout
    assert not any(tmp_path.iterdir())


def test_a_venv_without_pip_is_made_anew(tmp_path):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in (".venv/bin/python", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    plan = subprocess.check_output([*MAKE, "--dry-run", "run"], cwd=tmp_path, text=True)
    assert "-m venv --clear .venv" in plan


def test_the_pins_stay_if_there_is_no_venv_to_take_new_ones_from(tmp_path):
    (tmp_path / "constraints.txt").write_text("numpy==2\n")
    assert subprocess.run([*MAKE, "constraints"], cwd=tmp_path, capture_output=True).returncode
    assert (tmp_path / "constraints.txt").read_text() == "numpy==2\n"
