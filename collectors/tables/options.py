"""What a user can say about a table."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table. Column names match whatever their case and padding.

    Parameters
    ----------
    time
        The column of times; twice for a date and a time of day. Default: the one called time,
        timestamp, datetime or date.
    label
        A column that says what was measured, as COLUMN or LABEL=COLUMN. Repeatable. Columns
        called host, hostname, node, nodename, rack, cluster or socket need none.
    name
        In a long table, the column of metric names. Default: metric, sensor or name, if there
        is a column called value.
    value
        In a long table, the column of values. Default: value.
    text
        A column to keep as text events, though it holds numbers. Repeatable.
    skip
        A column to leave out. Repeatable.
    tag
        A label for every sample, as LABEL=VALUE. Repeatable.
    prefix
        Text to put before every metric name.
    timezone
        The zone of dates that state none, such as Europe/Rome. Default: UTC.
    time_format
        A strptime pattern for dates that are ambiguous or unusual.
    decimal
        The decimal mark, where the numbers do not show it.
    keep_last
        Where rows give one series two values at one time, keep the later row's.
    """

    time: list[str] = field(default_factory=list)
    label: list[str] = field(default_factory=list)
    name: str | None = None
    value: str | None = None
    text: list[str] = field(default_factory=list)
    skip: list[str] = field(default_factory=list)
    tag: list[str] = field(default_factory=list)
    prefix: str | None = None
    timezone: str | None = None
    time_format: str | None = None
    decimal: Literal["point", "comma"] | None = None
    keep_last: bool = False
