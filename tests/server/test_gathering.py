"""Senders that were answered together share their next commit, and nobody waits for long."""

import asyncio

import pytest

from rackloop.server import gathering
from rackloop.server.gathering import Gathering


def play(*steps):
    """A letter is a write, + one that joined another, and a bool the answer to the last list."""

    async def run():
        lists = []
        writes = Gathering(lambda items: lists.append("".join(items)))
        for step in steps:
            if isinstance(step, bool):
                writes.answered(step)
            elif step == "+":
                writes.count_write()
            elif step == "pause":
                known = len(lists)
                async with asyncio.timeout(30):
                    while len(lists) == known:
                        await asyncio.sleep(0.001)
            else:
                writes.add(step)
        return lists

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("steps", "lists"),
    [
        (["a", True, "a", True, "a"], ["a", "a", "a"]),
        (["a", "b", "c"], ["a"]),
        (["a", "b", "c", True], ["a"]),
        (["a", "b", "c", True, "a"], ["a", "bca"]),
        (["a", "b", "+", True, "a", True, "a", "+"], ["a", "ba"]),
        (["a", "b", "+", True, "a", True, "a", "+", "+"], ["a", "ba", "a"]),
        (["a", "b", False], ["a", "b"]),
        (["a", "+", True, "+", "b"], ["a", "b"]),
    ],
)
def test_who_shares_a_list(steps, lists, monkeypatch):
    monkeypatch.setattr(gathering, "PATIENCE_S", 3600)
    assert play(*steps) == lists


def test_a_sender_that_stays_away_is_waited_for_once():
    assert play("a", "b", True, "pause", True, "b", True, "b") == ["a", "b", "b", "b"]
