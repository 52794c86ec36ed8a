"""Explaining what a shell did to a command line."""

import re
import shlex

from cyclopts import CycloptsError, CycloptsPanel, UnusedCliTokensError

from rackloop.core.errors import RackloopError

_BARE_LABEL_VALUE = re.compile(
    r"parse error: unexpected (character inside braces|.* expected string)"
)


def usage_panel(error: CycloptsError) -> object:
    """cyclopts calls surplus words "unused tokens", and here a token is a secret."""
    if not isinstance(error, UnusedCliTokensError):
        return CycloptsPanel(error)
    return CycloptsPanel(
        f"Too many arguments: {shlex.join(error.unused_tokens or ())}. Put quotes round one that "
        "has spaces, or see --help for the option that must go before it."
    )


def explained(error: RackloopError) -> str:
    if _BARE_LABEL_VALUE.match(message := str(error)):
        return f"""{message}; write 'name{{host="n1"}}', with both kinds of quotes in a shell"""
    return message
