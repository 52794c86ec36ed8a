"""When Python looks for reference cycles."""

import atexit
import gc

_USUAL, _SELDOM = 700, 50_000  # new objects from one collection to the next


def collect_seldom() -> None:
    """At the usual rate, it takes a tenth of the time of imports and 40% of admission's."""
    gc.set_threshold(_SELDOM)


def pause_collecting() -> None:
    """Until `collect_only_newer`. A server's imports leave next to no garbage."""
    gc.disable()


def collect_only_newer() -> None:
    """What exists now stays to the end, so no collection need walk it."""
    gc.freeze()
    gc.enable()


def collect_as_a_server() -> None:
    """Once it has started. Objects are counted and not weighed, and a server's are large."""
    collect_only_newer()
    gc.set_threshold(_USUAL)


def skip_last_collection() -> None:
    """It walks every module, and takes half as long as importing them did."""
    atexit.register(gc.freeze)
