"""PromQL's regular expressions."""

import re

from rackloop.core.errors import BadInput


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.DOTALL)
    except (re.error, RecursionError, OverflowError) as error:
        raise BadInput(f"bad regular expression {pattern[:200]!r}: {error}") from None
