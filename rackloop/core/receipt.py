"""What became of a write."""

import msgspec

LISTED_REFUSALS = 100


class Refusal(msgspec.Struct, frozen=True):
    cause: str  # a short fixed word, and the `cause` label of rackloop_refused_total
    message: str
    line: int | None = None  # counted from 1, for line protocol


class Receipt(msgspec.Struct):
    """Everything that is not counted in `refused` is durable."""

    stored: int = 0
    refused: dict[str, int] = {}  # lines or samples, by cause
    refusals: list[Refusal] = []  # the first LISTED_REFUSALS
    lines_read: int = 0
    bytes_read: int = 0
