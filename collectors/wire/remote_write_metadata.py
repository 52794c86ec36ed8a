"""The type, help and unit of metrics, as text events. A kernel drops the repeats."""

import msgspec
import numpy as np

from rackloop.collectors.wire.remote_write_fields import (
    FAMILY,
    HELP,
    METADATA,
    TYPE,
    UNIT,
    misfits,
    read_field,
)
from rackloop.core.arrays import Bytes, Ints
from rackloop.core.batch import Batch
from rackloop.core.clock import MINUTE
from rackloop.core.errors import BadInput
from rackloop.core.interner import ABSENT, Interner, intern
from rackloop.core.jit import kernel
from rackloop.core.limits import LINE_BYTES
from rackloop.core.samples import Event, Samples

METRIC_METADATA = "rackloop_metric_metadata"

_KEY_START = f"{METRIC_METADATA}\0metric\0".encode()
_TYPES = dict(
    enumerate(
        ("counter", "gauge", "histogram", "gaugehistogram", "summary", "info", "stateset"), start=1
    )
)
# Exporters that disagree about a metric would otherwise change its text with every request.
_REPEAT_NS = 10 * MINUTE
_MOST_BYTES = 16 << 20
_MOST_NEW = 100_000


class Descriptions:
    """Knows the messages that it has recently handed out. For one thread, but for `forget`."""

    def __init__(self) -> None:
        self._seen = Interner.empty()
        self._until_ns = 0

    def forget(self) -> None:
        """For when what it has noted did not become durable."""
        self._until_ns = 0

    def news(self, text: Bytes, size: int, now_ns: int) -> Batch | None:
        """The events of a request whose outermost fields are well formed."""
        if not 0 < self._until_ns - now_ns <= _REPEAT_NS or self._seen.text_size > _MOST_BYTES:
            self._seen, self._until_ns = Interner.empty(), now_ns + _REPEAT_NS
        known, position = self._seen.size, 0
        while position < size:
            position, wanted = _note(text, position, size, self._seen)
            if wanted > LINE_BYTES or self._seen.size - known > _MOST_NEW:
                self.forget()
                raise BadInput(
                    f"metadata is limited to {_MOST_NEW} metrics a request, "
                    f"and {LINE_BYTES} bytes for each"
                )
            if wanted:
                self._seen = self._seen.with_room(1, wanted)
        if self._seen.size == known:
            return None
        spans = np.zeros((self._seen.size - known, 7), np.int64)
        if not _find_spans(self._seen, known, spans):
            self.forget()
            raise BadInput("not a remote-write request: a metric's metadata is malformed")
        return self._events(spans, now_ns)

    def _events(self, spans: Ints, now_ns: int) -> Batch:
        text, texts = self._seen.text.data, {}
        for kind, name, name_end, help_, help_end, unit, unit_end in spans.tolist():
            description = {
                "type": _TYPES.get(kind, "unknown"),
                "help": str(text[help_:help_end], "utf-8", "replace"),
                "unit": str(text[unit:unit_end], "utf-8", "replace"),
            }
            key = _KEY_START + bytes(text[name:name_end]).replace(b"\0", b"\1")
            texts[key] = msgspec.json.encode(description).decode()
        events = [Event(number, now_ns, each) for number, each in enumerate(texts.values())]
        return Batch(list(texts), Samples.empty(), events)


@kernel
def _note(text: Bytes, position: int, size: int, seen: Interner) -> tuple[int, int]:
    """Intern each message. Returns the position reached, and the room that the next one needs."""
    while position < size:
        tag, contents, after = read_field(text, position, size)
        if tag == METADATA and (
            after - contents >= LINE_BYTES or intern(seen, 0, text, contents, after, True) == ABSENT
        ):
            return position, after - contents + 1
        position = after
    return position, 0


@kernel
def _find_spans(seen: Interner, first: int, spans: Ints) -> bool:
    """For each message from `first` on: its type, and where its name, help and unit lie."""
    for row in range(len(spans)):
        position, end = seen.offsets[first + row], seen.offsets[first + row + 1]
        while position < end:
            tag, value, position = read_field(seen.text, position, end)
            if tag == TYPE:
                spans[row, 0] = value
            elif tag == FAMILY or tag == HELP or tag == UNIT:
                column = 1 if tag == FAMILY else 3 if tag == HELP else 5
                spans[row, column], spans[row, column + 1] = value, position
            elif misfits(tag, (TYPE, FAMILY, HELP, UNIT)):
                return False
    return True
