"""One setting of a whole node: its commands in order, its originals, and keeping it in force."""

import math
from collections import Counter
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from rackloop.collectors.actuators.part import Setting
from rackloop.collectors.actuators.quantities import Quantity
from rackloop.collectors.actuators.record import RecordFile
from rackloop.collectors.actuators.survey import Survey, Wanted
from rackloop.collectors.source import Problem
from rackloop.core.commands import Command, Status

_MOST_FAULT_BYTES = 600  # so that a reply fits its datagram


class Control:
    """For one thread. Making one and `look` write nothing."""

    def __init__(
        self, quantity: Quantity, file: RecordFile, key_id: str, clock: Callable[[], float]
    ) -> None:
        self.quantity = quantity
        self.status = Status()  # these two are as of the last call
        self.problems: list[Problem] = []
        self.counts: Counter[str] = Counter()
        self._file, self._clock = file, clock
        self._record = file.saved
        self._epoch = file.saved.epoch if file.saved.key_id == key_id else -1
        self._key_id = key_id
        # The sequence is not saved: a restart voids the tickets of all commands on their way.
        self._last: Command | None = None
        self._remark = ""  # on the last command
        self._given: dict[str, Wanted] = {}  # what each part last took from this process
        # A value that can lapse outlives no pusher.
        self.lapses_s = math.inf if quantity.longest_s == math.inf else -math.inf

    @property
    def is_idle(self) -> bool:
        """Whether it has nothing to hold, put back, save or wait for."""
        is_saved = self._record == self._file.saved
        return is_saved and not self._record.originals and self.lapses_s == math.inf

    def look(self) -> Status:
        return self._report(Survey(self.quantity.find()))

    def tend(self) -> Status:
        """Bring the parts to what was last commanded, as after a reboot or a stray write."""
        return self._enforce(Survey(self.quantity.find()))

    def obey(self, command: Command) -> Status:
        survey = Survey(self.quantity.find())
        if command == self._last:
            return self._enforce(survey, self._remark)
        if refusal := self._refusal(command, survey):
            return self._enforce(survey, f"refused, since {refusal}")
        if command.action == "probe":  # nothing but a write shows that the BIOS has locked a limit
            survey.write({name: (it.limit, it.is_on) for name, it in survey.settings.items()})
            return self._report(survey)
        is_first = self._epoch < 0
        self._last, self._epoch, self._remark = command, command.stamp[0], ""
        originals, value = self._record.originals, None
        if command.action == "set":
            assert command.value is not None
            originals = survey.settings | originals
            value = self._within_bounds(command.value, originals)
            if value != command.value:
                self._remark = f"clamped to {self.quantity.show(value)}"
            if (longest_s := self.quantity.longest_s) < math.inf:
                self.lapses_s = self._clock() + min(command.lapse_s or longest_s, longest_s)
        elif command.value is not None and (originals or is_first) and survey.is_complete:
            originals = self._raised_to(command.value, originals, survey)
        self._record = replace(
            self._record, key_id=self._key_id, epoch=self._epoch, value=value, originals=originals
        )
        return self._enforce(survey, self._remark)

    def close(self) -> None:
        """A power cap stays, since it must never rise because something stopped."""
        if self._given and self.lapses_s < math.inf:
            self.lapses_s = -math.inf
            self.tend()
        self.quantity.close()

    def _refusal(self, command: Command, survey: Survey) -> str:
        epoch, _ = command.stamp
        numbers = [each for each in (command.value, command.lapse_s) if each is not None]
        if epoch < self._epoch:
            cause, refusal = "order", f"epoch {epoch} is older than {self._epoch}"
        elif self._last and command.stamp <= self._last.stamp:
            cause, refusal = "order", "a newer command has arrived"
        elif not all(0 < each < math.inf for each in numbers):
            cause, refusal = "value", "the value is not a positive number"
        elif command.action == "set" and command.value is None:
            cause, refusal = "value", "it has no value"
        elif command.action == "set" and not (survey.settings or self._record.originals):
            cause, refusal = "value", "nothing here can be set"
        elif (
            command.action == "set"
            and not self._record.originals
            and (hindrance := self.quantity.hides_originals(survey.settings))
        ):
            cause, refusal = "value", hindrance
        else:
            return ""
        self.counts[cause] += 1
        return refusal

    def _raised_to(
        self, central: float, originals: dict[str, Setting], survey: Survey
    ) -> dict[str, Setting]:
        """A node that lost its record while capped takes the cap for its original."""
        known = survey.settings | originals
        central = min(central, self.quantity.highest)
        if not known or central <= self.quantity.whole([each.held for each in known.values()]):
            return originals
        ranges = {name: (int(s.held), int(max(s.held, s.rated))) for name, s in known.items()}
        return originals | {
            name: replace(known[name], limit=limit, held=limit)
            for name, limit in self.quantity.split(central, ranges).items()
            if limit > known[name].held
        }

    def _enforce(self, survey: Survey, remark: str = "") -> Status:
        record = self._record
        if not record.originals:
            self.quantity.note(survey.settings)
        if self._clock() >= self.lapses_s:
            record, self.lapses_s = replace(record, value=None), math.inf
        if record.value is not None:  # parts may come late, as a driver loads
            record = replace(record, originals=survey.settings | record.originals)
        self._record, known = record, self._file.saved.originals
        with survey.noting():
            self._file.save(record)
            if record.value is not None:
                self._settle_originals(survey, record.originals.keys() - known.keys())
        wanted = self._wanted()
        writes = {
            name: each
            for name, each in wanted.items()
            if name in survey.settings
            and name in self._file.saved.originals
            and not self._has(name, survey, each)
        }
        for name in survey.write(writes):
            if self._given.get(name) == writes[name]:
                self.counts["corrected"] += 1
            self._given[name] = writes[name]
        for name in wanted.keys() & survey.settings.keys():
            if name in self._given and not self._agrees(survey.settings[name], wanted[name]):
                shown = map(self.quantity.show, (survey.settings[name].held, wanted[name][0]))
                survey.problems.append(Problem("{} holds {} instead of {}".format(name, *shown)))
        if record.value is None and record.originals:
            self._forget_restored(survey)
        return self._report(survey, remark)

    def _settle_originals(self, survey: Survey, new: set[str]) -> None:
        originals = self._record.originals
        shown = {name: originals[name] for name in new & survey.settings.keys()}
        originals = {**originals, **self.quantity.originals(survey, shown)}
        self._record = replace(self._record, originals=originals)
        self._file.save(self._record)

    def _wanted(self) -> dict[str, Wanted]:
        originals, value = self._record.originals, self._record.value
        if value is None:
            return {name: (each.limit, each.is_on) for name, each in originals.items()}
        return {name: (limit, True) for name, limit in self._split(value).items()}

    def _split(self, value: float) -> dict[str, int]:
        """The config may have changed since the value was saved."""
        originals = self._record.originals
        ranges = {name: (each.lowest, each.highest) for name, each in originals.items()}
        return self.quantity.split(self._within_bounds(value, originals), ranges) if ranges else {}

    def _has(self, name: str, survey: Survey, wanted: Wanted) -> bool:
        """A reading that is merely lower may be a stale limit, unless this process wrote it."""
        setting = survey.settings.get(name)
        if setting is None or not self._agrees(setting, wanted):
            return False
        return wanted == self._given.get(name, (setting.limit, setting.is_on))

    def _agrees(self, setting: Setting, wanted: Wanted) -> bool:
        limit, is_on = wanted
        return setting.is_on == is_on and limit - self.quantity.shortfall <= setting.limit <= limit

    def _forget_restored(self, survey: Survey) -> None:
        """A part that is gone for sure has lost its limit with its driver."""
        wanted = self._wanted()
        left = {
            name: original
            for name, original in self._record.originals.items()
            if (name in survey.parts or not survey.is_complete)
            and not self._has(name, survey, wanted[name])
        }
        self._given = {name: each for name, each in self._given.items() if name in left}
        self._record = replace(self._record, originals=left)
        with survey.noting():
            self._file.save(self._record)

    def _bounds(self, originals: Mapping[str, Setting]) -> tuple[float, float]:
        quantity = self.quantity
        floor = quantity.whole([each.lowest for each in originals.values()])
        top = quantity.whole([each.highest for each in originals.values()])
        highest = max(min(top, quantity.highest), floor)
        return min(max(floor, quantity.lowest), highest), highest

    def _within_bounds(self, value: float, originals: Mapping[str, Setting]) -> float:
        lowest, highest = self._bounds(originals)
        return min(max(value, lowest), highest)

    def _report(self, survey: Survey, remark: str = "") -> Status:
        with survey.noting():
            self._file.check()
        for name in sorted(self._record.originals.keys() - survey.parts.keys()):
            survey.problems.append(Problem(f"{name} is gone", "if for good, release the node"))
        self.problems = list({str(each): each for each in survey.problems}.values())
        fault = "; ".join(filter(None, [remark, *map(str, self.problems[:3])]))
        fault = fault.encode(errors="replace")[:_MOST_FAULT_BYTES].decode(errors="ignore")
        self.status = replace(self._figures(survey), fault=fault)
        return self.status

    def _figures(self, survey: Survey) -> Status:
        whole, saved = self.quantity.whole, self._record.originals
        originals = survey.settings | saved
        # With a part unseen, no sum is a bound, unless the record knows that part.
        if not originals or not (survey.is_complete or saved.keys() - survey.settings.keys()):
            return Status()
        now = {name: each for name, each in originals.items() if name not in survey.offline}
        value = whole([each.held for each in (now | survey.settings or originals).values()])
        original = whole([each.held for each in originals.values()])
        if survey.problems:  # what could not be written or saved may yet come into force
            for record in (self._record, self._file.saved):
                if record.originals:
                    value = max(value, original if record.value is None else record.value)
        reset = whole([max(each.held, each.rated) for each in originals.values()])
        return Status(value, *self._bounds(originals), original, reset)
