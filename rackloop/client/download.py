"""Reading GET /api/rackloop/export."""

from collections.abc import Iterator

from rackloop.client.connection import AgentUnavailable, Connection
from rackloop.core.errors import RackloopError

PATH = "/api/rackloop/export"

# An agent that fails midway writes this and the cause as its last line, then cuts the answer off.
# It is no comment, so that importing such a file complains too.
FAILURE = b"rackloop export failed: "
_TAIL_BYTES = 1 << 14


def download(
    connection: Connection,
    selector: str,
    start_ns: int | None,
    end_ns: int | None,
    file_format: str,
) -> Iterator[bytes]:
    """The export in pieces. Unless it is complete, the iteration ends in an error."""
    tail = b""
    try:
        for chunk in connection.stream(
            PATH,
            {"match[]": selector, "start_ns": start_ns, "end_ns": end_ns, "format": file_format},
        ):
            tail = (tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
            yield chunk
    except AgentUnavailable as error:
        if not tail:
            raise
        last_line = tail.rstrip(b"\n").rpartition(b"\n")[2]
        cause = str(error)
        if last_line.startswith(FAILURE):
            cause = last_line.removeprefix(FAILURE).decode(errors="replace")
        raise RackloopError(f"the export is incomplete: {cause}") from None
