"""Options that several commands share."""

from typing import Annotated

from cyclopts import Parameter

# Use as `url: Url = None`, and pass it to Connection, which knows the defaults.
Url = Annotated[
    str | None,
    Parameter(help="The agent's address. Default: RACKLOOP_URL, else http://127.0.0.1:8086."),
]
