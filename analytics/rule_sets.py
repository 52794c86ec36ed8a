"""The `[rules]` section: adding the shipped rules and those of Prometheus's files to a config."""

import tomllib
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from rackloop.analytics import expressions
from rackloop.analytics.checks import Check, CheckConfig
from rackloop.analytics.operator import Operator, OperatorSection
from rackloop.analytics.ordering import Plan
from rackloop.analytics.rules import Rule, RuleConfig
from rackloop.core import hostlists
from rackloop.core.clock import MINUTE
from rackloop.core.config import Config, Duration, Section, suggest
from rackloop.core.errors import BadInput
from rackloop.core.timetext import format_duration, parse_duration

_NAMED = ("rule", "check", "aggregate", "smooth", "operator", "cooling")

Table = dict[str, Any]
Tables = dict[str, list[Table]]  # by section


class RuleSetsConfig(Section, frozen=True):
    """The `[rules]` section."""

    # The built-in rules; by default on under `up` or with a `[[notify]]`.
    defaults: bool | None = None
    # The names of built-in ones to leave out.
    without: list[str] = []  # noqa: RUF012 (msgspec copies it)
    retired: str = ""  # a hostlist, whose hosts raise no alert in any check
    # Prometheus's rule files: paths or patterns.
    files: list[Path] = []  # noqa: RUF012
    interval: Duration = Duration(MINUTE)  # for their groups that state none
    # `$externalLabels` in their templates.
    external_labels: dict[str, str] = {}  # noqa: RUF012

    def __post_init__(self) -> None:
        hostlists.expand(self.retired)
        OperatorSection(name="rules", interval=self.interval)


def with_rule_sets(config: Config, default_rules: bool) -> Config:
    """The config with all that `[rules]` asks for written out as tables, and without it."""
    sets = config.section("rules", RuleSetsConfig)
    config.sections("rule", RuleConfig)
    config.sections("check", CheckConfig)
    taken = {
        table["name"]
        for section in _NAMED
        for table in config.sections(section, Table)
        if isinstance(table.get("name"), str)
    }
    added = _of_files(config, sets, taken) if sets.files else {"rule": [], "check": []}
    taken |= {table["name"] for tables in added.values() for table in tables}
    wanted = default_rules or bool(config.tables.get("notify"))
    if wanted if sets.defaults is None else sets.defaults:
        for section, defaults in _defaults(config, sets).items():
            added[section] += [table for table in defaults if table["name"] not in taken]

    tables = {name: each for name, each in config.tables.items() if name != "rules"}
    for section, more in added.items():
        if more:
            tables[section] = [*tables.get(section, []), *more]
    if "check" in tables:
        tables["check"] = [_with_shared_keys(table, sets) for table in tables["check"]]
    return Config(tables, config.path)


def _defaults(config: Config, sets: RuleSetsConfig) -> Tables:
    shipped = tomllib.loads((files("rackloop.analytics") / "defaults.toml").read_text("utf-8"))
    names = [table["name"] for tables in shipped.values() for table in tables]
    for name in sets.without:
        if name not in names:
            close = suggest(name, names)
            raise BadInput(f"{config.path or 'config'}: [rules]: no default is {name!r}{close}")
    return {
        section: [table for table in tables if table["name"] not in sets.without]
        for section, tables in shipped.items()
    }


def _of_files(config: Config, sets: RuleSetsConfig, taken: set[str]) -> Tables:
    """One table for each name, since one operator must own all series of that name."""
    from rackloop.analytics.rule_files import FileRule, matching_files, read_rules  # loads yaml

    paths = dict.fromkeys(path for pattern in sets.files for path in matching_files(pattern))
    namesakes: dict[str, list[FileRule]] = defaultdict(list)
    for path in paths:
        for rule in read_rules(path, format_duration(sets.interval)):
            name = rule.table["name"]
            if name in taken:
                raise BadInput(f"{rule.place}: a table in {config.path} has that name too")
            namesakes[name].append(rule)
            if (first := namesakes[name][0]).section != rule.section:
                raise BadInput(
                    f"{rule.place}: an alert and a record need different names; see {first.place}"
                )
    tables: Tables = {"rule": [], "check": []}
    for rules in namesakes.values():
        tables[rules[0].section].append(_joined([rule.table for rule in rules]))
    _allow_cycles(tables)
    return tables


def _joined(tables: list[Table]) -> Table:
    """They run as often as the most frequent, and as late as the latest."""
    joined = dict(tables[0], also=tables[1:]) if len(tables) > 1 else tables[0]
    for key, choose in (("interval", min), ("delay", max)):
        if given := [table[key] for table in tables if key in table]:
            joined[key] = choose(given, key=parse_duration)
    return joined


def _allow_cycles(tables: Tables) -> None:
    """Prometheus lets a rule read its own output. Only those that do pay for that."""
    trial = Config({section: [*map(_with_feedback, each)] for section, each in tables.items()})
    operators: list[Operator] = [*map(Rule, trial.sections("rule", RuleConfig))]
    operators += map(Check, trial.sections("check", CheckConfig))
    plan = Plan(operators)
    for each in tables.values():
        for number, table in enumerate(each):
            name = table["name"]
            if plan.is_in_cycle(name) or _reads_itself(plan.by_name[name]):
                each[number] = _with_feedback(table)


def _reads_itself(operator: Operator) -> bool:
    selectors = (each for text in operator.inputs for each in expressions.selectors(text))
    return any(expressions.may_select(each, own) for each in selectors for own in operator.outputs)


def _with_feedback(table: Table) -> Table:
    others = {"also": [*map(_with_feedback, table["also"])]} if "also" in table else {}
    return {**table, **others, "feedback": True}


def _with_shared_keys(check: Table, sets: RuleSetsConfig) -> Table:
    check = dict(check)
    if sets.retired:
        check["retired"] = ",".join(filter(None, [check.get("retired"), sets.retired]))
    if sets.external_labels:
        check["external_labels"] = sets.external_labels | check.get("external_labels", {})
    if "also" in check:
        check["also"] = [_with_shared_keys(other, sets) for other in check["also"]]
    return check
