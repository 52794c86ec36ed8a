"""Turning a pusher's frames into samples, with the schemas that the agent has been sent."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rackloop.collectors.wire.frames import Delivery, Schema
from rackloop.core.clock import EARLIEST, LATEST
from rackloop.core.errors import BadInput
from rackloop.core.samples import Samples
from rackloop.core.series import UINT
from rackloop.storage.catalogue import Catalogue

_REMEMBERED_SERIES = 20_000_000
_SCHEMA_OVERHEAD = 100  # what an entry costs, in series
_LEARNT_AHEAD = 1 << 16  # series
_PLAIN_SAMPLES = 1 << 19  # decoded as one, at most

_Name = tuple[bytes, str]  # a schema's digest, and the host that its sender is bound to


class UnknownSchemas(Exception):
    def __init__(self, digests: list[bytes]) -> None:
        self.digests = digests


class _Known(NamedTuple):
    registered: bytes  # int32
    kinds: bytes
    refused: dict[int, bytes]  # one key for each refusal


_Values = tuple[_Known, int, bytes]  # a vector, with its schema and its time


class FrameDecoder:
    """For one thread. Schemas are only cached: a pusher sends them again when asked."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._known: OrderedDict[_Name, _Known] = OrderedDict()
        self._size = 0
        self._waiting: OrderedDict[object, tuple[list[Schema], str]] = OrderedDict()

    @contextlib.contextmanager
    def awaiting(self, delivery: Delivery, host: str) -> Iterator[None]:
        """Lets its schemas be learnt with those of an earlier delivery. Any thread may call."""
        ticket = object()
        if delivery.schemas:
            self._waiting[ticket] = delivery.schemas, host
        try:
            yield
        finally:
            self._waiting.pop(ticket, None)

    def decode(self, delivery: Delivery, host: str) -> tuple[Samples, Callable[[int], bytes]]:
        """The samples, and the key of any row, as `admit` takes them."""
        if delivery.schemas:
            self._learn(delivery.schemas, host)
        digests = [vector.schema for frame in delivery.frames for vector in frame.vectors]
        if missing := [each for each in dict.fromkeys(digests) if (each, host) not in self._known]:
            raise UnknownSchemas(missing)
        vectors = self._vectors(delivery, host)
        self._forget_unused()
        samples = _samples_of(vectors)

        def key_of(row: int) -> bytes:
            series = int(samples.series[row])
            if series >= 0:
                return self._catalogue.keys(samples.series[row : row + 1])[0]
            return next(known.refused[series] for known, _, _ in vectors if series in known.refused)

        return samples, key_of

    def decode_plain(
        self, deliveries: list[tuple[Delivery, str]], oldest_ns: int, newest_ns: int
    ) -> tuple[Samples, list[int]]:
        """The samples and the numbers of those that bring no schema and nothing to refuse."""
        plain: list[_Values] = []
        numbers, size = [], 0
        for number, (delivery, host) in enumerate(deliveries):
            if delivery.schemas or size > _PLAIN_SAMPLES:
                continue
            try:
                vectors = self._vectors(delivery, host)
            except (KeyError, BadInput):
                continue
            for known, time_ns, _ in vectors:
                if known.refused or not oldest_ns <= time_ns <= newest_ns:
                    break
                size += len(known.kinds)
            else:
                plain += vectors
                numbers.append(number)
        return _samples_of(plain), numbers

    def _vectors(self, delivery: Delivery, host: str) -> list[_Values]:
        """Raises KeyError for an unknown schema."""
        vectors = []
        for frame in delivery.frames:
            time_ns = min(max(frame.time_ns, EARLIEST - 1), LATEST)
            for vector in frame.vectors:
                name = vector.schema, host
                self._known.move_to_end(name)
                known = self._known[name]
                if len(vector.values) != 8 * len(known.kinds):
                    raise BadInput("a frame has more or fewer values than its schema has series")
                vectors.append((known, time_ns, vector.values))
        return vectors

    def _learn(self, schemas: list[Schema], host: str) -> None:
        """With those that wait, since registering new series costs a commit."""
        if not all(map(_is_sound, schemas)):
            raise BadInput("a schema must give each of its series one known type")
        if not (new := self._unknown(schemas, host)):
            return
        ahead = 0
        with contextlib.suppress(KeyError):  # no more are waiting
            while ahead < _LEARNT_AHEAD:
                _, (others, their_host) = self._waiting.popitem(last=False)
                ahead += sum(len(schema.keys) + 1 for schema in others)
                if all(map(_is_sound, others)):
                    new |= self._unknown(others, their_host)
        writers = [(schema.keys, bound) for (_, bound), schema in new.items()]
        series = self._catalogue.register_for(writers)
        for (name, schema), own in zip(new.items(), series, strict=True):
            refused = {int(own[row]): schema.keys[row] for row in np.flatnonzero(own < 0)}
            self._known[name] = _Known(own.tobytes(), schema.kinds, refused)
            self._size += len(own) + _SCHEMA_OVERHEAD

    def _unknown(self, schemas: list[Schema], host: str) -> dict[_Name, Schema]:
        named = (((schema.digest(), host), schema) for schema in schemas)
        return {name: schema for name, schema in named if name not in self._known}

    def _forget_unused(self) -> None:
        while self._size > _REMEMBERED_SERIES:
            self._size -= len(self._known.popitem(last=False)[1].kinds) + _SCHEMA_OVERHEAD


def _samples_of(vectors: list[_Values]) -> Samples:
    schemas, times, values = zip(*vectors, strict=True) if vectors else ((), (), ())
    kinds, join = [known.kinds for known in schemas], bytearray().join
    return Samples(
        np.frombuffer(join([known.registered for known in schemas]), np.int32),
        np.array(times, np.int64).repeat(np.fromiter(map(len, kinds), np.int64, len(kinds))),
        np.frombuffer(join(values), "<i8"),
        np.frombuffer(join(kinds), np.uint8),
    )


def _is_sound(schema: Schema) -> bool:
    return len(schema.keys) == len(schema.kinds) and max(schema.kinds, default=0) <= UINT
