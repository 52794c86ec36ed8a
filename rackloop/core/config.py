"""The one TOML file. Each layer declares its own section as a `Section` and reads only that."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
import msgspec.inspect

from rackloop.core.errors import BadInput
from rackloop.core.secret_files import read_secret_file
from rackloop.core.timetext import parse_duration

SECTIONS = (
    *("agent", "access", "store", "relabel", "virtual", "subscription", "forward"),
    *("pusher", "source"),
    *("rule", "check", "aggregate", "smooth", "operator", "cooling", "rules"),
    *("slurm", "jobs", "io", "signals", "alerts", "notify"),
    *("model", "peers", "control", "power", "frequency", "actuator"),
    *("placement", "admission"),
)

T = TypeVar("T")


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of every table in the file. `__post_init__` may raise ValueError to reject one."""


class Duration(int):
    """Nanoseconds, written in the file as text such as "10s"."""


class Secret:
    """A password, written as `{ file = "PATH" }` or `{ env = "NAME" }`. It prints as dots."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return "Secret(...)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)


class Config:
    """A parsed file; an empty one gives every default."""

    def __init__(self, tables: dict[str, Any] | None = None, path: Path | None = None) -> None:
        self.tables = tables or {}
        self.path = path
        for name in self.tables:
            if name not in SECTIONS:
                raise self._error(f"unknown section {name!r}{suggest(name, SECTIONS)}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (other.tables, other.path) == (self.tables, self.path)

    def only(self, *names: str) -> "Config":
        return Config({name: self.tables[name] for name in names if name in self.tables}, self.path)

    @classmethod
    def load(cls, path: Path | None) -> Self:
        if path is None:
            return cls()
        try:
            tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except UnicodeError:
            raise BadInput(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
        except (OSError, ValueError, RecursionError) as error:
            raise BadInput(f"{path}: {error}") from None
        return cls(tables, path)

    def section(self, name: str, kind: type[T]) -> T:
        """The table `[name]`."""
        return self.convert(self.tables.get(name, {}), kind, f"[{name}]")

    def sections(self, name: str, kind: type[T]) -> list[T]:
        """The tables `[[name]]`, in the file's order."""
        return [self.convert(table, kind, where) for where, table in self._numbered(name)]

    def variants(self, name: str, key: str, kind_of: Callable[[str], type[T]]) -> list[T]:
        """The tables `[[name]]`, where the text under `key` says which keys each may have."""
        variants = []
        for where, table in self._numbered(name):
            if not isinstance(table, dict) or not isinstance(table.get(key), str):
                raise self._error(f'{where}: needs {key} = "..."')
            try:
                kind = kind_of(table[key])
            except BadInput as error:
                raise self._error(f"{where}: {error}") from None
            variants.append(self.convert(table, kind, where))
        return variants

    def _numbered(self, name: str) -> list[tuple[str, object]]:
        tables = self.tables.get(name, [])
        if not isinstance(tables, list):
            raise self._error(f"write [[{name}]], since there may be several")
        return [(f"[[{name}]] number {number}", table) for number, table in enumerate(tables, 1)]

    def convert(self, table: object, kind: type[T], where: str) -> T:
        try:
            return msgspec.convert(table, kind, dec_hook=self._decode)
        except msgspec.ValidationError as error:
            message = str(error).replace("`$.", "`")
            if unknown := re.match(r"Object contains unknown field `(.*?)`(.*)", message):
                key, place = unknown.groups()
                known = _keys(msgspec.inspect.type_info(kind))
                message = f"unknown key {key!r}{place}{suggest(key, set(known) - {key})}"
            raise self._error(f"{where}: {message}") from None

    def _decode(self, kind: type, value: object) -> object:
        if kind is Duration:
            return Duration(parse_duration(str(value)))
        if issubclass(kind, Path) and isinstance(value, str):
            return self._path(value)
        if kind is Secret:
            return Secret(self._secret_text(value))
        raise TypeError(f"expected text, got {value!r}")

    def _secret_text(self, place: object) -> str:
        match place:
            case {"env": str(variable), **others} if not others:
                if variable not in os.environ:
                    raise ValueError(f"the variable {variable} is not set")
                return os.environ[variable]
            case {"file": str(name), **others} if not others:
                return read_secret_file(self._path(name))
        raise ValueError('a secret stays out of the config; write { file = "…" } or { env = "…" }')

    def _path(self, text: str) -> Path:
        if "\0" in text:
            raise ValueError("a path cannot hold a NUL")
        try:
            path = Path(text).expanduser()
        except RuntimeError:
            raise ValueError(f"{text!r} is in the home of an unknown user") from None
        # Relative to the file, so that the working directory does not matter.
        return (self.path.parent if self.path else Path()) / path

    def _error(self, message: str) -> BadInput:
        return BadInput(f"{self.path or 'config'}: {message}")


def suggest(word: str, known: Iterable[str]) -> str:
    """The tail of an error message about a word that may be misspelt."""
    close = difflib.get_close_matches(word.lower(), sorted(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def _keys(info: object) -> Iterable[str]:
    for field in getattr(info, "fields", ()):
        yield field.encode_name
        yield from _keys(field.type)
    for inner in getattr(info, "types", ()):
        yield from _keys(inner)
    if item := getattr(info, "item_type", None):
        yield from _keys(item)
