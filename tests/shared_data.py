"""Public test data, kept beside the checkout in ../shared/data."""

import os
import shutil
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def missing(reason):
    """Skip, except in CI, where everything must be there."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(path):
    if not (DATA / path).exists():
        missing(f"{DATA / path} is absent")
    return DATA / path


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed")
