"""A cache that loads all that it lacks in one call, since each call may cross the network."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

_ENTRY_BYTES = 800  # beside the value's own: its Python objects, its key and its place


class BatchCache(Generic[Key, Value]):
    """Any thread may call. What was used longest ago goes first."""

    def __init__(
        self,
        load: Callable[[list[Key]], Iterable[Value]],
        bytes_of: Callable[[Value], int],
        most_bytes: int,
    ) -> None:
        self._load, self._bytes_of = load, bytes_of
        self._free_bytes = most_bytes
        self._values: OrderedDict[Key, Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, keys: Sequence[Key]) -> list[Value]:
        return list(self.stream(keys))

    def stream(self, keys: Sequence[Key]) -> Iterator[Value]:
        """Each value as soon as it is there."""
        with self._lock:
            found = [*map(self._values.get, keys)]
            missing = []
            for key, value in zip(keys, found, strict=True):
                if value is None:
                    missing.append(key)
                else:
                    self._values.move_to_end(key)
        loaded = iter(self._load(missing) if missing else ())
        for key, value in zip(keys, found, strict=True):
            yield self._keep(key, next(loaded)) if value is None else value

    def forget(self, is_gone: Callable[[Key], bool]) -> None:
        with self._lock:
            for key in [*filter(is_gone, self._values)]:
                self._free_bytes += self._bytes_of(self._values.pop(key)) + _ENTRY_BYTES

    def _keep(self, key: Key, value: Value) -> Value:
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self._free_bytes -= self._bytes_of(value) + _ENTRY_BYTES
            while self._free_bytes < 0:
                _, oldest = self._values.popitem(last=False)
                self._free_bytes += self._bytes_of(oldest) + _ENTRY_BYTES
        return value
