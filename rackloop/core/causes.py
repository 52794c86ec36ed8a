"""Every reason for which a line or a sample is refused."""

from enum import IntEnum, auto

from rackloop.core import limits


class Cause(IntEnum):
    NO_MEASUREMENT = auto()
    NO_FIELDS = auto()
    BAD_TAG = auto()
    BAD_FIELD = auto()
    BAD_VALUE = auto()
    VALUE_OUT_OF_RANGE = auto()
    UNCLOSED_STRING = auto()
    BAD_TIMESTAMP = auto()
    LINE_TOO_LONG = auto()
    WRONG_PRECISION = auto()
    TIME_OUT_OF_RANGE = auto()
    IN_THE_FUTURE = auto()
    PAST_RETENTION = auto()
    BAD_TEXT = auto()
    BAD_NAME = auto()
    REPEATED_LABEL = auto()
    TOO_MANY_LABELS = auto()
    NAME_TOO_LONG = auto()
    NAME_COLLISION = auto()
    TOO_MANY_SERIES = auto()
    OTHER_HOST = auto()
    NO_NAME = auto()
    NATIVE_HISTOGRAM = auto()
    DAMAGED_JOB = auto()
    TOO_MANY_JOB_SERIES = auto()

    @property
    def label(self) -> str:
        return self.name.lower()

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Cause.NO_MEASUREMENT: "the measurement is missing",
    Cause.NO_FIELDS: "the line has no fields (they follow a space with no backslash before it)",
    Cause.BAD_TAG: "a tag is not name=value (a backslash at its end escapes the separator)",
    Cause.BAD_FIELD: "a field is not name=value (a backslash at the end of a tag escapes the "
    "space after it)",
    Cause.BAD_VALUE: "a field's value is not a number, a boolean or a quoted string",
    Cause.VALUE_OUT_OF_RANGE: "a number is out of range for its type",
    Cause.UNCLOSED_STRING: "a string has no closing quote at the end of its field",
    Cause.BAD_TIMESTAMP: "the timestamp is not one 64-bit integer",
    Cause.LINE_TOO_LONG: f"the line is longer than the limit of {limits.LINE_BYTES} bytes",
    Cause.WRONG_PRECISION: "the timestamp is in the wrong precision",
    Cause.TIME_OUT_OF_RANGE: "the time is before the year 1678",
    Cause.IN_THE_FUTURE: "the time is more than a day in the future; check the sender's clock",
    Cause.PAST_RETENTION: "the time is already past the store's retention",
    Cause.BAD_TEXT: "text is not UTF-8, or a name or label has a control character",
    Cause.BAD_NAME: "a name or label is empty or ends in a backslash, a name starts with #, "
    "or a label is called __name__",
    Cause.REPEATED_LABEL: "a label is given twice",
    Cause.TOO_MANY_LABELS: f"the series has more labels than the limit of {limits.LABELS}",
    Cause.NAME_TOO_LONG: f"the name and labels are over the limit of {limits.KEY_BYTES} bytes",
    Cause.NAME_COLLISION: "name collision: another measurement and field already give this series "
    "(as `cpu usage_idle` and `cpu_usage idle` would); rename one, or add a tag",
    Cause.TOO_MANY_SERIES: "the store is at its limit on series; look for a label whose value "
    "keeps changing, or raise max_series in [store]",
    Cause.OTHER_HOST: "the token may write only series that have its own host label",
    Cause.NO_NAME: "the series has no __name__",
    Cause.NATIVE_HISTOGRAM: "native histograms are not stored; send classic ones",
    Cause.DAMAGED_JOB: "the list of this job's series is damaged; run `rackloop store verify`",
    Cause.TOO_MANY_JOB_SERIES: "the store takes no more series with a job_id: after two billion "
    "only a new store does; if their metrics' names keep changing, stop that and raise max_series",
}
