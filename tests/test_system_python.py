"""Debian 12 has Python 3.11.2, whose `re` misreads some groups that are repeated possessively."""

import importlib
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
SYSTEM_PYTHON = Path("/usr/bin/python3.11")
POSSESSIVE_GROUP = re.compile(r"\)[*+?]\+")
PIECES = [*"\"\\'`{}[];,=| \n-.1a", "{{", "}}", "a{"]
MATCH = """
import json, re, sys
patterns, texts = json.load(sys.stdin)
for pattern, flags in patterns:
    print([[found.regs for found in re.finditer(pattern, text, flags)] for text in texts])
"""


def possessive_patterns():
    for folder in ("rackloop", "collectors", "storage", "analytics", "controllers", "dashboards"):
        for path in sorted((CHECKOUT / folder).rglob("*.py")):
            if POSSESSIVE_GROUP.search(path.read_text()):
                name = ".".join(path.relative_to(CHECKOUT).with_suffix("").parts)
                module = importlib.import_module(f"rackloop.{name.removeprefix('rackloop.')}")
                yield from (each for each in vars(module).values() if isinstance(each, re.Pattern))


@pytest.mark.skipif(not SYSTEM_PYTHON.exists(), reason="the system has no Python 3.11")
def test_possessive_patterns_match_alike_there():
    patterns = [
        (each.pattern if isinstance(each.pattern, str) else each.pattern.decode(), each.flags)
        for each in possessive_patterns()
    ]
    assert patterns
    choices = random.Random(0)
    texts = ["".join(choices.choices(PIECES, k=choices.randint(1, 8))) for _ in range(2000)]
    work = json.dumps([patterns, texts])
    here, there = (
        subprocess.check_output([python, "-I", "-c", MATCH], input=work, text=True).splitlines()
        for python in (sys.executable, SYSTEM_PYTHON)
    )
    assert [each for each, a, b in zip(patterns, here, there, strict=True) if a != b] == []
