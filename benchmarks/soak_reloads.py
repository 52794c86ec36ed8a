"""A new config for each reload of the demo and its pusher, and whether exactly the good ones acted.

Each has a number, which its rules, checks, relabelling and source carry into the store.
"""

import itertools
import json
import signal
import time
from collections import Counter

import numpy as np

from rackloop.core.batch import Batch
from rackloop.core.clock import SECOND
from rackloop.core.samples import Samples
from rackloop.core.series import series_key
from tests.agent_process import wait_until

_OPERATORS = """
[[rule]]
name = "soak:kept"
expr = "vector(1)"
interval = "2s"
[[rule]]
name = "soak:altered"
expr = "vector({number})"
interval = "2s"
[[rule]]
name = "soak:only_{number}"
expr = "soak:altered"
interval = "2s"
[[check]]
name = "SoakAltered"
when = 'label_replace(vector(1), "config", "{number}", "", "")'
interval = "2s"
[[check]]
name = "SoakOnly{number}"
expr = "soak:only_{number}"
above = -1
interval = "2s"
"""
_NOTIFIER = '[alerts]\nrepeat_interval = "{number}1h"\n'
_RELABEL = '[[relabel]]\nmatch.__name__ = "soak_relabelled"\nset.config = "{number}"\n'
_SOURCE = '[[source]]\ntype = "files"\nsensor = [{{ name = "soak_pushed", path = "{path}" }}]\n'
# For the agent, and for the pusher.
_MISTAKES = [
    ('[[rule]]\nname = "soak:bad"\nexpr = "sum("\n', '[[source]]\ntype = "nonesuch"\n'),
    ("[[rule\n", "[[source\n"),
    ('[[relabel]]\nmatch.host = "("\nset.rack = "r"\n', "[pusher]\nintervall = 2\n"),
    ('[[rule]]\nname = "soak:kept"\nexpr = "vector(2)"\n', '[pusher]\ntimeout = "soon"\n'),
]
_TAKEN, _REFUSED = "reloaded the config", "keeping the old config"
_NO_TABLE = -1


class Configs:
    """Every fourth is broken, and every fifth has neither relabelling nor a source."""

    def __init__(self, folder):
        self.agent_file, self.pusher_file = folder / "agent.toml", folder / "pusher.toml"
        self._folder, self._numbers = folder, itertools.count(1)
        self.good = [0]
        self.of_operators = {0: 0}  # those that changed the operators, with the time
        self.outcomes = Counter()
        self._write(0, 0)
        self.note_start()

    def _write(self, number, of_operators, mistakes=("", "")):
        (path := self._folder / f"number{number}").write_text(str(number))
        agent = _OPERATORS.format(number=of_operators) + _NOTIFIER.format(number=number)
        agent += _RELABEL.format(number=number) * _has_tables(number)
        self.agent_file.write_text(agent + mistakes[0])
        self.pusher_file.write_text(_SOURCE.format(path=path) * _has_tables(number) + mistakes[1])

    def note_start(self):
        """Only a start changes the relabelling."""
        self._relabelling = self.good[-1] if _has_tables(self.good[-1]) else _NO_TABLE

    def reload(self, agent, processes, with_operators):
        """`processes` are by their log. Nothing happens until the last operators have shown."""
        if not self._operators_are_in_force(agent):
            return
        self._write_for_relabelling(agent)
        number = next(self._numbers)
        of_operators = number if with_operators else max(self.of_operators)
        is_broken = number % 4 == 2
        mistakes = _MISTAKES[number // 4 % len(_MISTAKES)] if is_broken else ("", "")
        self._write(number, of_operators, mistakes)
        for log, process in processes.items():
            self.outcomes[_REFUSED if is_broken else _TAKEN, _hang_up(process, log)] += 1
        if is_broken:
            self._write(self.good[-1], max(self.of_operators))  # for the next start
        else:
            self.good.append(number)
            self.of_operators.setdefault(of_operators, time.time_ns())

    def _operators_are_in_force(self, agent):
        number = max(self.of_operators)
        with agent.connection() as connection:
            alerts = json.loads(connection.request("GET", "/api/v1/alerts"))["data"]["alerts"]
        labels = [alert["labels"] for alert in alerts]
        firing = {each["alertname"] + each.get("config", "") for each in labels}
        own = {name for name in firing if name.startswith("Soak")}
        return own == {f"SoakAltered{number}", f"SoakOnly{number}"}

    def _write_for_relabelling(self, agent):
        """Its value is the label that it should get."""
        sample = np.array([0]), np.array([time.time_ns()]), np.array([float(self._relabelling)])
        agent.write(Batch([series_key("soak_relabelled", {})], Samples.of(*sample)))

    def reconcile(self, agent, began_ns):
        """Prints what was counted. Returns what is amiss."""

        def found(selector):
            return agent.readings(selector, began_ns - 60 * SECOND, time.time_ns())

        def in_turn(selector):
            return [value for value, _ in itertools.groupby(found(selector).values.tolist())]

        relabelled = found("soak_relabelled")
        labels = [int(text or _NO_TABLE) for text in relabelled.labels.texts("config")]
        own = found('{__name__=~"soak:only_.*"}')
        lasts_ns = dict(
            zip(own.labels.texts("__name__"), own.times[own.offsets[1:] - 1], strict=True)
        )
        ends_ns = [*list(self.of_operators.values())[1:], time.time_ns()]
        ends_ns = dict(zip(map("soak:only_{}".format, self.of_operators), ends_ns, strict=True))
        right = {
            "reloads' outcomes": all(wanted == got for wanted, got in self.outcomes),
            "the altered rule": in_turn("soak:altered") == list(self.of_operators),
            "added and removed rules": lasts_ns.keys() == ends_ns.keys()
            and all(lasts_ns[name] <= ends_ns[name] for name in ends_ns),
            "the checks": self._operators_are_in_force(agent),
            "relabelling": np.array_equal(
                np.repeat(labels, np.diff(relabelled.offsets)), relabelled.values
            ),
            "the pusher's source": in_turn("soak_pushed") == [*filter(_has_tables, self.good)],
            "too few reloads": len(self.of_operators) > 2,
        }
        refused = self.outcomes[_REFUSED, _REFUSED] // 2
        print(
            f"{len(self.good) - 1} changed configs taken, {len(self.of_operators) - 1} of them "
            f"with other rules and checks; {refused} broken ones refused; "
            f"{len(labels)} relabellings were in force"
        )
        return [name for name, is_right in right.items() if not is_right]


def _has_tables(number):
    return number % 5 != 3


def _hang_up(process, log):
    """Returns what the process says to it."""
    known = log.stat().st_size
    process.send_signal(signal.SIGHUP)

    def answer():
        news = log.read_bytes()[known:].decode(errors="replace")
        return next((each for each in (_TAKEN, _REFUSED) if each in news), None)

    return wait_until(answer, "a reload")
