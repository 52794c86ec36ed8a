"""Topic templates, which turn a path into a metric's name and labels."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rackloop.collectors.wire.topic_filters import check_length, matches
from rackloop.core.errors import BadInput

METRIC = "name"  # the placeholder that gives the metric's name
TOPIC = "topic"  # the label that keeps topics apart where nothing else does

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)(\.\.\.)?\}", re.ASCII)


class Template:
    """`{x}` takes text within one level, and a final `{x...}` takes the rest of the topic.

    `+` and a final `#` pass over levels, as in a filter.
    """

    def __init__(self, text: str, labels: Mapping[str, str]) -> None:
        """`labels` are added, and may be made of the placeholders."""
        check_length(text, "template")
        self.text = text
        self.captured = [name for name, _ in _PLACEHOLDER.findall(text)]
        if len(set(self.captured)) < len(self.captured):
            raise self._error("uses a placeholder twice")
        if {TOPIC, "__name__"} & {*self.captured}:
            raise self._error(f"cannot set {TOPIC} or __name__; the metric's name is {{{METRIC}}}")
        if twice := sorted(labels.keys() & self.captured):
            raise self._error(f"sets {twice[0]}, and so does `labels`")
        *inner, last = levels = text.split("/")
        self.skips_levels = "+" in levels or last == "#"
        self._levels = [self._level(level, is_last=False) for level in inner]
        if last == "#":
            self._whole = re.compile("/".join(self._levels) + ("(?:/.*)?" if inner else ".*"))
        else:
            self._levels.append(self._level(last, is_last=True))
            self._whole = re.compile("/".join(self._levels))
        self._labels = {
            label: value
            for label, value in labels.items()
            if placeholders(value) <= {*self.captured}
        }

    def match(self, topic: str) -> dict[str, str] | None:
        return self._with_labels(self._whole.fullmatch(topic))

    def match_start(self, prefix: str) -> dict[str, str] | None:
        """What the first levels of a topic give by themselves."""
        return self._with_labels(
            re.fullmatch("/".join(self._levels[: prefix.count("/") + 1]), prefix)
        )

    def may_give(self, labels: Mapping[str, str | None]) -> bool:
        """Whether some topic might get these labels. None stands for any value."""
        shape = self.shape
        return shape.keys() == labels.keys() and all(
            value is None or labels[label] in (None, value) for label, value in shape.items()
        )

    @property
    def shape(self) -> dict[str, str | None]:
        """The labels that it sets, with the value of those that are the same for every topic."""
        fixed = {
            label: None if placeholders(text) else text for label, text in self._labels.items()
        }
        return dict.fromkeys(self.captured) | fixed

    def _with_labels(self, found: re.Match[str] | None) -> dict[str, str] | None:
        if found is None:
            return None
        captured = found.groupdict()
        return captured | {
            label: _PLACEHOLDER.sub(lambda each: captured[each[1]], value)
            for label, value in self._labels.items()
            if placeholders(value) <= captured.keys()
        }

    def _level(self, level: str, is_last: bool) -> str:
        if level == "+":
            return "[^/]*"
        pieces = _PLACEHOLDER.split(level)
        literals, names, rests = pieces[::3], pieces[1::3], pieces[2::3]
        if set("".join(literals)) & set("{}+#"):
            raise self._error("has a stray {, }, + or #; write a placeholder as {host}")
        if not all(literals[1:-1]):
            raise self._error("needs text between two placeholders")
        if any(rests) and not (is_last and not any(rests[:-1]) and not literals[-1]):
            raise self._error("may have {x...} only at its end")
        pattern = re.escape(literals[0])
        for name, rest, literal in zip(names, rests, literals[1:], strict=True):
            group = f"(?P<{name}>{'.+' if rest else '[^/]+?'}){re.escape(literal)}"
            # Up to the first place of the text that follows; going back could take very long.
            pattern += group if name == names[-1] else f"(?>{group})"
        return pattern

    def _error(self, fault: str) -> BadInput:
        return BadInput(f"the template {self.text!r} {fault}")


def placeholders(text: str) -> set[str]:
    return {name for name, _ in _PLACEHOLDER.findall(text)}


class Rule(NamedTuple):
    """How the topics of one subscription are named."""

    topic_filter: str
    templates: list[Template]
    labels: dict[str, str]  # those that need no template

    @classmethod
    def of(cls, topic_filter: str, templates: Iterable[str], labels: Mapping[str, str]) -> "Rule":
        compiled = [Template(text, labels) for text in templates]
        for label, value in labels.items():
            if label in (METRIC, TOPIC, "__name__") or not (
                label and value and (label + value).isprintable()
            ):
                raise BadInput(f"labels cannot set {label!r} to {value!r}")
            if set(_PLACEHOLDER.sub("", value)) & set("{}"):
                raise BadInput(f"the label {label} has a stray brace; write a placeholder as {{x}}")
            needed = placeholders(value)
            if needed and not any(needed <= {*each.captured} for each in compiled):
                raise BadInput(f"no template has all the placeholders of the label {label}")
        fixed = {label: value for label, value in labels.items() if not placeholders(value)}
        return cls(topic_filter, compiled, fixed)


class Naming:
    """Names the topics of all subscriptions, so that no two of them get the same series."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = list(rules)
        self._templates = [template for rule in self.rules for template in rule.templates]
        self._ambiguous = {
            template
            for number, template in enumerate(self._templates)
            if not template.skips_levels
            and any(earlier.may_give(template.shape) for earlier in self._templates[:number])
        }

    def rule_of(self, topic: str) -> Rule | None:
        return next((rule for rule in self.rules if matches(rule.topic_filter, topic)), None)

    def name(self, topic: str, own: Mapping[str, str] | None = None) -> tuple[str, dict[str, str]]:
        """A metric's name and labels. `own` is what the format itself reads in the topic."""
        rule = self.rule_of(topic) or Rule("#", [], {})
        for template in rule.templates:
            if (labels := template.match(topic)) is not None:
                ambiguous = template in self._ambiguous
                break
        else:
            last_level = topic.rstrip("/").rpartition("/")[2] or topic
            labels = with_labels(own or {METRIC: last_level}, rule.labels)
            ambiguous = not own or any(each.may_give(labels) for each in self._templates)
        if ambiguous:
            labels = with_labels(labels, {TOPIC: topic})
        return labels.pop(METRIC, ""), labels

    def host_of(self, prefix: str) -> str:
        """The host whose topics start so, or else the last level."""
        prefix = prefix.rstrip("/")
        hosts = ((each.match_start(prefix) or {}).get("host") for each in self._templates)
        return next(filter(None, hosts), prefix.rpartition("/")[2])


def with_labels(own: Mapping[str, str], added: Mapping[str, str]) -> dict[str, str]:
    """A sender's label that says otherwise than an added one is kept as `exported_LABEL`."""
    labels = dict(added)
    for label, value in own.items():
        if added.get(label) != value:
            labels[f"exported_{label}" if clashes(label, added) else label] = value
    return labels


def clashes(label: str, taken: Iterable[str]) -> bool:
    """`x` becomes `exported_x`, so that in turn must become `exported_exported_x`."""
    return label in taken or (
        label.startswith("exported_") and clashes(label.removeprefix("exported_"), taken)
    )
