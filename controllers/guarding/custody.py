"""Which targets a loop holds, what they had before, and which of them it may write to."""

from collections.abc import Collection, Mapping, Sequence

import msgspec

from rackloop.controllers.guarding.agent import Agent
from rackloop.controllers.guarding.lease import Lease
from rackloop.controllers.loop import WHOLE, Loop
from rackloop.core.control import CLAIMS, HOLDINGS, MEMORY, Held, Holdings, deflated, inflated
from rackloop.storage.leases import LeaseLost

_Claims = dict[str, tuple[int, list[str]]]  # by loop: its owner's epoch, and its devices


class Custody:
    def __init__(self, loop: Loop, agent: Agent, lease: Lease, has_actuator: bool) -> None:
        self.epoch = 0  # under which `holdings` is known to be what is stored
        self.holdings = Holdings()
        self.armed: frozenset[str] = frozenset()
        self.is_whole = False
        self.barred: dict[str, str] = {}  # armed targets that this config forbids, and why
        self._loop, self._agent, self._lease = loop, agent, lease
        self._has_actuator = has_actuator

    def take_up(self, epoch: int) -> None:
        """Shut former owners out, and go on from what they stored."""
        self._lease.keep(MEMORY, epoch)
        self._adopt(Holdings.decode(self._lease.keep(HOLDINGS, epoch)))
        self._claim(epoch, {})
        self.epoch = epoch

    def look(self) -> None:
        """As a standby, which must know what to make safe if the store goes away."""
        self._adopt(Holdings.decode(self._agent.document(HOLDINGS + self._loop.config.name)))

    def objections(self, targets: Sequence[str]) -> dict[str, str]:
        """By target, why this config does not let it be armed."""
        config = self._loop.config
        if config.mode:
            return dict.fromkeys(targets, f'its config says mode = "{config.mode}"')
        if not self._has_actuator:
            return dict.fromkeys(targets, "its config names no actuator")
        if (config.delay or 0) > config.interval:
            return dict.fromkeys(targets, "its `delay` is longer than its `interval`")
        found = self._loop.objections(targets)
        return self.moved([each for each in targets if each not in found]) | found

    def moved(self, targets: Sequence[str]) -> dict[str, str]:
        """Those for which the config now names another device than the one that is held."""
        held = self.holdings.held
        return {
            target: f"it was armed as the {held[target].device}, which the config no longer says"
            for target in targets
            if target in held and held[target].device != self._loop.device(target)
        }

    def claim(self, targets: Sequence[str]) -> dict[str, str]:
        """Reserve their devices until the next `save`. Returns why some cannot be had."""
        faults, wanted = {}, {}
        users = {held.device: target for target, held in self.holdings.held.items()}
        for target in targets:
            device = self._loop.device(target)
            if users.setdefault(device, target) == target:
                wanted[target] = device
            else:
                faults[target] = f"the {device} is steered for {users[device]} already"
        return faults | self._claim(self.epoch, wanted)

    def hold(self, originals: Mapping[str, float]) -> None:
        """Arm these. One that is held already keeps its first original."""
        held = dict(self.holdings.held)
        for target, original in originals.items():
            first = held[target].original if target in held else original
            held[target] = Held(self._loop.device(target), first)
        self.save(msgspec.structs.replace(self.holdings, held=held))

    def disarm(self, targets: Collection[str], forget: bool = False) -> None:
        holdings, chosen = self.holdings, set(targets)
        held = {
            target: Held(each.device, each.original, armed=False) if target in chosen else each
            for target, each in holdings.held.items()
            if not (forget and target in chosen)
        }
        overrides = {name: each for name, each in holdings.overrides.items() if name not in chosen}
        self.save(Holdings(held, overrides, holdings.whole and WHOLE not in chosen))

    def save(self, holdings: Holdings) -> None:
        epoch, self.epoch = self.epoch, 0  # if this fails, nobody knows what is stored
        self._lease.keep(HOLDINGS, epoch, deflated(msgspec.json.encode(holdings)))
        self._adopt(holdings)
        self._claim(epoch, {})
        self.epoch = epoch

    def _adopt(self, holdings: Holdings) -> None:
        self.holdings = holdings
        armed = [target for target, held in holdings.held.items() if held.armed]
        self.barred = self.objections([*armed, WHOLE] if holdings.whole else armed)
        self.armed = frozenset(armed).difference(self.barred)
        self.is_whole = holdings.whole and WHOLE not in self.barred

    def _claim(self, epoch: int, wanted: Mapping[str, str]) -> dict[str, str]:
        """Make this loop's claims those of its holdings, and the `wanted` ones that are free."""
        name = self._loop.config.name
        held = {each.device for each in self.holdings.held.values()}
        rivals: dict[str, str] = {}

        def edit(document: bytes) -> bytes:
            claims = msgspec.json.decode(inflated(document), type=_Claims)
            if claims.pop(name, (0, []))[0] > epoch:
                raise LeaseLost("another controller has taken the loop over")
            rivals.clear()
            rivals.update((device, loop) for loop, (_, own) in claims.items() for device in own)
            claims[name] = epoch, sorted(held | (set(wanted.values()) - rivals.keys()))
            return deflated(msgspec.json.encode(claims, order="sorted"))

        self._agent.change_document(CLAIMS, edit)
        return {
            target: f"the loop {rivals[device]!r} holds the {device}; release it there first"
            for target, device in wanted.items()
            if device in rivals
        }
