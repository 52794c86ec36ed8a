"""Prometheus's rule files, as `[[rule]]` and `[[check]]` tables."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import yaml

from rackloop.analytics.alert_labels import label_text, templates_of
from rackloop.analytics.check_config import RESERVED, Condition
from rackloop.analytics.rules import Recording
from rackloop.core.config import Config, Section
from rackloop.core.errors import BadInput
from rackloop.core.timetext import parse_duration

_LARGEST_BYTES = 16 << 20
_MOST_RULES = 10_000  # in one file
_MOST_DEPTH = 50
_MOST_VALUES = 500_000  # each takes 400 bytes while it is loaded

Texts = dict[str, str | None] | None


class FileRule(NamedTuple):
    section: str  # "rule" or "check"
    table: dict[str, Any]
    place: str  # its file, group and name, for errors


class _Document(Section, frozen=True):
    groups: list[dict[str, Any]] | None = None


class _Group(Section, frozen=True):
    name: str
    rules: list[dict[str, Any]] | None = None
    interval: str | None = None
    query_offset: str | None = None
    limit: str | None = None
    labels: Texts = None


class _Rule(Section, frozen=True, rename={"wait": "for"}):
    expr: str
    record: str | None = None
    alert: str | None = None
    wait: str | None = None
    keep_firing_for: str | None = None
    labels: Texts = None
    annotations: Texts = None


class _TextLoader(yaml.CSafeLoader):
    """Every scalar stays text, as Prometheus reads it: `no` is not false, nor is 010 eight."""

    yaml_implicit_resolvers: ClassVar[Any] = {  # type: ignore[misc]
        first: [(tag, form) for tag, form in tags if tag.endswith((":null", ":merge"))]
        for first, tags in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


def matching_files(pattern: Path) -> list[Path]:
    """A pattern may match nothing, but its folder must exist, as must a file named outright."""
    certain = next(each for each in (pattern, *pattern.parents) if not glob.has_magic(str(each)))
    try:
        if certain.is_dir():
            next(certain.iterdir(), None)  # glob would pass over a folder that it may not read
        else:
            certain.stat()
    except OSError as error:
        raise BadInput(f"{certain}: {error.strerror}") from None
    return sorted(map(Path, glob.glob(str(pattern))))  # noqa: PTH207


def read_rules(path: Path, interval: str) -> Iterator[FileRule]:
    """`interval` is that of the groups that state none."""
    file, count = Config(path=path), 0
    for document in _documents(path):
        groups = file.convert(document or {}, _Document, "the file").groups
        for number, entry in enumerate(groups or (), 1):
            where = f"group {_called(entry.get('name'), number)}"
            group = file.convert(entry, _Group, where)
            if (count := count + len(group.rules or ())) > _MOST_RULES:
                raise BadInput(f"{path}: it has more than {_MOST_RULES:,} rules")
            for number, entry in enumerate(group.rules or (), 1):
                place = (
                    f"{where}, rule {_called(entry.get('alert') or entry.get('record'), number)}"
                )
                rule = file.convert(entry, _Rule, place)
                try:
                    section, table = _table(group, rule, interval)
                except (BadInput, ValueError) as error:
                    raise BadInput(f"{path}: {place}: {error}") from None
                file.convert(table, Condition if rule.alert else Recording, place)
                yield FileRule(section, table, f"{path}: {place}")


def _documents(path: Path) -> list[object]:
    try:
        with path.open("rb") as file:
            text = file.read(_LARGEST_BYTES + 1)
        if len(text) > _LARGEST_BYTES:
            raise BadInput(f"it is larger than {_LARGEST_BYTES >> 20} MiB")
        _check_extent(text)
        return list(yaml.load_all(text, _TextLoader))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:
        message = " ".join(str(error).replace(' in "<byte string>",', " at").split())
        raise BadInput(f"{path}: {message}") from None


def _check_extent(text: bytes) -> None:
    """Before libyaml's loader overflows its stack, or aliases multiply the work."""
    opened: list[tuple[str | None, int]] = []  # anchors, and the count before them
    sizes: dict[str | None, int] = {}
    count = 0
    for event in yaml.parse(text, _TextLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
            continue
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > _MOST_DEPTH:
            raise BadInput(f"it is nested more than {_MOST_DEPTH} deep")
        if count > _MOST_VALUES:
            raise BadInput(f"with its aliases spelt out it has more than {_MOST_VALUES:,} values")


def _called(name: object, number: int) -> str:
    return repr(name) if name and isinstance(name, str) else f"number {number}"


def _table(group: _Group, rule: _Rule, interval: str) -> tuple[str, dict[str, Any]]:
    if bool(rule.alert) == bool(rule.record):
        raise ValueError("give exactly one of `alert` and `record`")
    if not (group.limit or "0").isdecimal():
        raise ValueError("the group's `limit` must be a whole number")
    labels = _texts(group.labels) | _texts(rule.labels)
    templates = templates_of(labels) if rule.alert else {}
    table = {
        "name": rule.alert or rule.record,
        "when" if rule.alert else "expr": rule.expr,
        "interval": _duration(group.interval) or interval,
        "delay": _duration(group.query_offset),
        "limit": int(group.limit or 0),
        "for": _duration(rule.wait),
        "keep_firing_for": _duration(rule.keep_firing_for),
        "annotations": _texts(rule.annotations),
        "labels": {
            label: templates.get(label) or label_text(text)
            for label, text in labels.items()
            if rule.record or label not in RESERVED  # Prometheus overwrites those too
        },
    }
    if rule.record and (table["for"] or table["keep_firing_for"] or table["annotations"]):
        raise ValueError("`for`, `keep_firing_for` and `annotations` go with `alert`")
    return "check" if rule.alert else "rule", {key: each for key, each in table.items() if each}


def _texts(texts: Texts) -> dict[str, str]:
    return {name: text or "" for name, text in (texts or {}).items()}


def _duration(text: str | None) -> str | None:
    """None for no time at all."""
    return text if text and text != "0" and parse_duration(text) else None
