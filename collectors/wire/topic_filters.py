"""MQTT topic filters: `+` stands for one level, and a final `#` for any number, even none."""

import functools
import re
from collections.abc import Iterable

from rackloop.core.errors import BadInput

OWN_PREFIX = "rackloop/"
TOPIC_BYTES = 0xFFFF


def check_length(text: str, what: str) -> None:
    if len(text.encode(errors="replace")) > TOPIC_BYTES:
        raise BadInput(f"the {what} {text[:40]!r}… is longer than MQTT's {TOPIC_BYTES:,} bytes")


def check_filter(topic_filter: str) -> None:
    check_length(topic_filter, "topic filter")
    *inner, last = topic_filter.split("/")
    levels = [level for level in (*inner, last.replace("#", "+")) if level != "+"]
    if not topic_filter or not topic_filter.isprintable() or set("".join(levels)) & set("+#"):
        raise BadInput(
            f"{topic_filter!r} is no topic filter; + and # fill a whole level, and # comes last"
        )
    if topic_filter.startswith((OWN_PREFIX, "$")):
        raise BadInput(f"topics that start with {OWN_PREFIX} or $ are not for subscriptions")


def matches(topic_filter: str, topic: str) -> bool:
    return _pattern(topic_filter).fullmatch(topic) is not None


@functools.cache  # filters come from the config alone
def _pattern(topic_filter: str) -> re.Pattern[str]:
    levels = ["[^/]*" if level == "+" else re.escape(level) for level in topic_filter.split("/")]
    if not topic_filter.endswith("#"):
        return re.compile("/".join(levels))
    return re.compile("/".join(levels[:-1]) + ("(?:/.*)?" if levels[:-1] else ".*"), re.DOTALL)


def without_overlap(filters: Iterable[str]) -> list[str]:
    """Filters that cover these, and share no topic: a broker sends a message once for each."""
    apart: list[str] = []
    for wanted in filters:
        while met := [(each, both) for each in apart if (both := _covering(each, wanted))]:
            absorbed, wanted = met[0]
            apart.remove(absorbed)
        apart.append(wanted)
    return apart


def _covering(one: str, other: str) -> str | None:
    """The narrowest filter that covers both, if any topic matches both."""
    levels: list[str] = []
    for mine, theirs in zip([*one.split("/"), None], [*other.split("/"), None], strict=False):
        if "#" in (mine, theirs):
            return "/".join([*levels, "#"])
        if mine is None or theirs is None:
            return "/".join(levels) if mine == theirs else None
        if mine != theirs and "+" not in (mine, theirs):
            return None
        levels.append(mine if mine == theirs else "+")
    return None
