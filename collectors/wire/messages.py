"""What the decoders of other tools' MQTT messages have in common."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from rackloop.core.errors import BadInput
from rackloop.core.receipt import Receipt, Refusal
from rackloop.core.samples import Samples
from rackloop.core.series import TEXT, series_key
from rackloop.core.sized_cache import SizedCache

Key = TypeVar("Key")
Value = TypeVar("Value")

Message = tuple[bytes, bytes]  # topic and payload

MEMO_BYTES = 256 << 20  # about a million topics
ENTRY_BYTES = 120
_EXAMPLE_BYTES = 120


class Name(NamedTuple):
    """A series' key, and how many bytes of it were a line-protocol measurement."""

    key: bytes
    split: int = 0

    @classmethod
    def of(cls, metric: str, labels: Mapping[str, str], split: int = 0) -> "Name":
        try:
            return cls(series_key(metric, labels), split)
        except BadInput:
            return cls(f"{metric!r} {labels!r}\1".encode())  # which the catalogue refuses


class Decoded(NamedTuple):
    """The `series` of samples count into `names`, and the `bits` of a TEXT row into `texts`."""

    names: Sequence[Name]
    samples: Samples
    texts: Sequence[str] = ()

    @classmethod
    def of_texts(cls, texts: Sequence[tuple[Name, str]], time_ns: int) -> "Decoded":
        rows = np.arange(len(texts))
        samples = Samples.of(rows, np.full(len(texts), time_ns), rows)
        samples.kinds.fill(TEXT)
        return cls([name for name, _ in texts], samples, [text for _, text in texts])


class Decoder(Protocol):
    def decode(self, messages: list[Message], now_ns: int, faults: Receipt) -> Iterator[Decoded]:
        """What has no time of its own gets `now_ns`. What cannot be read is noted in `faults`."""


class Unreadable(Exception):
    """Its arguments are a cause and an explanation."""


def refuse(faults: Receipt, message: Message, cause: str, explanation: str) -> None:
    if cause not in faults.refused:
        topic, payload = (part[:_EXAMPLE_BYTES] for part in message)
        example = f"{payload!r} on {topic.decode(errors='replace')!r}"
        faults.refusals.append(Refusal(cause, f"{explanation}: {example}"))
    faults.refused[cause] = faults.refused.get(cause, 0) + 1


class Memo(SizedCache[Key, Value]):
    def __init__(self, work_out: Callable[[Key], Value], most: int | None = None) -> None:
        most = most or MEMO_BYTES
        super().__init__(work_out, lambda *entry: ENTRY_BYTES + _text_bytes(entry), most)


def _text_bytes(thing: object) -> int:
    if isinstance(thing, tuple):
        return sum(map(_text_bytes, thing))
    return len(thing) if isinstance(thing, bytes | str) else 0
