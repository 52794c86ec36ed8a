"""Bounds on input, each far above real use."""

BODY_BYTES = 64 << 20  # after gunzip

# Of one write, whose bytes alone would let it take gigabytes.
SAMPLES = 8_000_000
TEXTS = 1_000_000
NEW_SERIES = 2_000_000  # those that its parser has not met
NEW_KEY_BYTES = 512 << 20  # their names and labels
VALUES = 5_000_000  # in MessagePack or JSON

LINE_BYTES = 1 << 20
LABELS = 64
KEY_BYTES = 4096  # a series' name and labels together
SERIES = 10_000_000  # the default of [store] max_series
FUTURE_NS = 86_400 * 10**9
DOCUMENT_BYTES = 4 << 20
