"""Feeds a reader until it fails in a way that its callers do not expect."""

import faulthandler
import random
import signal
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rackloop.core.errors import BadInput
from tests.fuzz.mutation import changed, damaged, deepened

_CHECKOUT = str(Path(__file__).parents[2])


class Target(NamedTuple):
    read: Callable
    seeds: list  # sound inputs: bytes, text, or lists and dicts
    refusal: type | tuple = BadInput
    encode: Callable | None = None  # turns a seed of lists and dicts into bytes
    mutate: Callable | None = None  # of a seed and a Random, in place of the usual damage


class Find(NamedTuple):
    given: object
    report: str


class Outcome(NamedTuple):
    tally: Counter
    finds: dict[str, Find]  # by the error and its place


def _is_ours(path):
    return path.startswith(_CHECKOUT) and "site-packages" not in path and path != __file__


def _some_input(target, draw):
    seed = draw.choice(target.seeds)
    if target.mutate:
        return target.mutate(seed, draw)
    if isinstance(seed, str):
        others = [each.encode() for each in target.seeds]
        return damaged(seed.encode(), others, draw).decode(errors="surrogateescape")
    if isinstance(seed, bytes):
        return damaged(seed, target.seeds, draw)
    if not target.encode:
        return changed(seed, draw)
    if draw.random() < 0.3:
        return damaged(target.encode(seed), [target.encode(seed)], draw)
    return deepened(target.encode(changed(seed, draw)))


class TooSlow(BaseException):
    pass


@contextmanager
def _cpu_limit(seconds):
    def interrupt(*_):
        raise TooSlow

    former = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    if seconds:  # compiled code takes no signal
        faulthandler.dump_traceback_later(30 * seconds, exit=True)
    try:
        yield
    finally:
        if seconds:
            faulthandler.cancel_dump_traceback_later()
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, former)


def fuzz(target, seed, rounds, cpu_s=0):
    """`cpu_s` is the limit for one input; 0 is none."""
    draw, tally, finds = random.Random(seed), Counter(), {}
    for sound in target.seeds:
        target.read(target.encode(sound) if target.encode else sound)
    for _ in range(rounds):
        given = _some_input(target, draw)
        try:
            with _cpu_limit(cpu_s), warnings.catch_warnings(action="error"):
                target.read(given)
            tally["taken"] += 1
        except target.refusal:
            tally["refused"] += 1
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a panic in Rust is no Exception
            frames = traceback.extract_tb(error.__traceback__)
            own = [each for each in frames if _is_ours(each.filename)][-1]
            place = f"{type(error).__name__} in {own.filename}:{own.lineno}"
            report = "".join(traceback.format_exception(error, limit=-5, chain=False))
            finds.setdefault(getattr(error, "place", place), Find(given, report))
    return Outcome(tally, finds)
