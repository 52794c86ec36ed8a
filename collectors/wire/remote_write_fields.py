"""Protobuf fields for kernels, and the tags of Prometheus's remote-write messages.

A tag is a field's number, shifted left by three, and its wire type. Texts need PADDING.
"""

from rackloop.core.arrays import Bytes
from rackloop.core.jit import inlined
from rackloop.core.words import load_word, shift_right

WRAPAROUND = False

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
GARBLED = -1  # in place of a tag

# Version 1.0: WriteRequest, TimeSeries, Label, Sample, Histogram and MetricMetadata.
SERIES, METADATA = 1 << 3 | DELIMITED, 3 << 3 | DELIMITED
LABEL, SAMPLE, HISTOGRAM = 1 << 3 | DELIMITED, 2 << 3 | DELIMITED, 4 << 3 | DELIMITED
LABEL_NAME, LABEL_VALUE = 1 << 3 | DELIMITED, 2 << 3 | DELIMITED
SAMPLE_VALUE, SAMPLE_TIME = 1 << 3 | FIXED64, 2 << 3 | VARINT
HISTOGRAM_TIME = 15 << 3 | VARINT
TYPE, FAMILY = 1 << 3 | VARINT, 2 << 3 | DELIMITED
HELP, UNIT = 4 << 3 | DELIMITED, 5 << 3 | DELIMITED

# Version 2.0, where it differs: Request, TimeSeries and Metadata.
SYMBOL, SERIES_2 = 4 << 3 | DELIMITED, 5 << 3 | DELIMITED
LABEL_REFS, HISTOGRAM_2, METADATA_2 = 1 << 3 | DELIMITED, 3 << 3 | DELIMITED, 5 << 3 | DELIMITED
HELP_REF, UNIT_REF = 3 << 3 | VARINT, 4 << 3 | VARINT


@inlined
def read_varint(text: Bytes, position: int) -> tuple[int, int]:
    """The number and its end, which lies beyond the text if it has over ten bytes."""
    number = 0
    for shift in range(0, 70, 7):
        byte = text[position]
        number, position = number | (byte & 0x7F) << shift, position + 1
        if byte < 0x80:
            return number, position
    return 0, len(text)


@inlined
def read_field(text: Bytes, start: int, end: int) -> tuple[int, int, int]:
    """A field's tag, value and end; GARBLED and `end` unless it lies wholly before that.

    The value of a DELIMITED field is where its contents start.
    """
    tag, position = read_varint(text, start)
    if position >= end or tag < 8 or shift_right(tag, 32):
        return GARBLED, 0, end
    if tag & 7 == FIXED64:
        value, position = load_word(text, position), position + 8
    elif tag & 7 == FIXED32:
        value, position = 0, position + 4
    elif tag & 7 == VARINT:
        value, position = read_varint(text, position)
    elif tag & 7 == DELIMITED:
        length, value = read_varint(text, position)
        position = value + length if 0 <= length <= end else end + 1
    else:
        return GARBLED, 0, end
    return (tag, value, position) if position <= end else (GARBLED, 0, end)


@inlined
def misfits(tag: int, known: tuple[int, ...]) -> bool:
    """Whether a tag that is none of the `known` must not be skipped.

    A known field of another wire type would otherwise be read as its default, zero.
    """
    for each in known:
        if tag >> 3 == each >> 3:
            return True
    return tag == GARBLED
