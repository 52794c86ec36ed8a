"""A cache for results that differ in size too much to be bounded by their number."""

from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class SizedCache(dict[Key, Value]):
    """Works out what it lacks. It forgets everything once the sizes add up to over `most`."""

    def __init__(
        self, work_out: Callable[[Key], Value], size_of: Callable[[Key, Value], int], most: int
    ) -> None:
        self._work_out, self._size_of, self._most = work_out, size_of, most
        self._size = 0

    def __missing__(self, key: Key) -> Value:
        value = self._work_out(key)
        size = self._size_of(key, value)
        if self._size + size > self._most:
            self.clear()
            self._size = 0
        self[key] = value
        self._size += size
        return value
