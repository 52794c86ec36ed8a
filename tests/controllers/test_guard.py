"""The guard around a toy loop, on an injected clock."""

import numpy as np
import pytest

from rackloop.controllers.actuator import Limits, Readback
from rackloop.controllers.controller import LoopSection
from rackloop.controllers.guarding.decisions import read_decisions
from rackloop.controllers.loop import Proposal, Rails
from rackloop.core.clock import HOUR, MINUTE
from rackloop.core.config import Duration
from rackloop.core.control import STATE, LoopState, Request, with_order
from rackloop.core.errors import BadInput
from rackloop.storage.leases import LeaseLost
from tests.controllers.guard_rig import MemoryAgent, order

WATER = Rails("°C", 35, 45, most_rise=2, safe=35, resolution=0.5, fenced=False)
CAPS = Rails("W", 100, 500)


class Dials:
    def __init__(self, **values):
        self.values, self.writes, self.stamps = values, [], []
        self.silent, self.stuck = set(), set()

    def limits(self, targets):
        unknown = np.full(len(targets), np.nan)
        if targets == ["*"]:
            return Limits(unknown, unknown, unknown, unknown, {})
        values, faults = self.read(targets)
        return Limits(unknown, unknown, values, unknown, faults)

    def read(self, targets):
        values = [np.nan if each in self.silent else self.values[each] for each in targets]
        faults = {each: "no answer" for each in targets if each in self.silent}
        return Readback(np.array(values, float), faults)

    def write(self, targets, values, stamp):
        self.stamps.append(stamp)
        for target, value in zip(targets, values, strict=True):
            self.writes.append((target, value))
            if target not in self.silent | self.stuck:
                self.values[target] = value
        values, faults = self.read(targets)
        return Readback(values, dict.fromkeys(self.stuck & {*targets}, "notWritable") | faults)

    release = write

    def close(self):
        pass


class Toy:
    """It proposes `wishes`, unless `script` takes its place."""

    inputs = ("temp",)

    def __init__(self, dials, rails=WATER, name="toy", place="dial", **keys):
        self.config, self.rails = LoopSection(name=name, **keys), rails
        self.dials, self.place = dials, place
        self.wishes, self.urgent, self.script = {"a": 45, "b": 45}, False, None

    def open_actuator(self):
        return self.dials

    def device(self, target):
        return f"{self.place} {target}"

    def objections(self, targets):
        return {each: "unknown" for each in targets if each not in (*self.dials.values, "*")}

    def propose(self, guard):
        size, wishes = len(self.wishes), np.array([*self.wishes.values()], float)
        reasons = np.zeros(size, int), ["wish"]
        urgent = np.full(size, self.urgent)
        inputs, shadows = {"temp": wishes + 20}, {"bold": wishes + 1}
        return guard.vet(Proposal([*self.wishes], wishes, *reasons, inputs, urgent, shadows))

    def step(self, guard):
        if self.script:
            self.script(guard)
        else:
            guard.send([*self.wishes], self.propose(guard))


class Site:
    def __init__(self, rails=WATER, start=40, series=None, **keys):
        self.agent, self.dials = MemoryAgent(series), Dials(a=start, b=start)
        self.loop = Toy(self.dials, rails, **keys)
        self.guarded = self.agent.guard(self.loop)

    def ticks(self, count=1, guarded=None):
        """What `a` holds after each."""
        held = []
        for _ in range(count):
            self.agent.advance(60)
            (guarded or self.guarded).tick()
            held.append(self.dials.values["a"])
        return held

    def order(self, *arguments, **more):
        return order(self.guarded, *arguments, **more)

    def other(self, **keys):
        return self.agent.guard(Toy(self.dials, self.loop.rails, **keys))


@pytest.fixture
def site():
    site = Site()
    assert site.order("arm", "a").outcome == "done"
    return site


def fail(guard):
    raise ZeroDivisionError


def test_unarmed_nothing_is_written_whatever_fails():
    site = Site()
    site.ticks(2)
    site.loop.script = fail
    site.ticks()
    site.agent.away = True
    site.ticks(2)
    site.guarded.close()
    assert site.dials.writes == []


def test_only_armed_targets_are_steered_within_bounds_rate_and_resolution(site):
    site.loop.wishes["a"] = 99
    assert site.ticks(4) == [42, 44, 45, 45]
    site.loop.wishes["a"] = 37.9
    assert site.ticks() == [37.5]
    site.loop.wishes["a"] = -5
    assert site.ticks() == [35]
    assert [value for _, value in site.dials.writes] == [40, 42, 44, 45, 37.5, 35]
    assert site.dials.values["b"] == 40


@pytest.mark.parametrize(
    "script",
    [
        fail,
        lambda guard: None,
        lambda guard: guard.send(["a"], np.array([41.0])),
        lambda guard: Toy(None).propose(guard) is None or guard.send(["a"], np.array([45.0])),
    ],
    ids=["raises", "sends nothing", "skips the vetting", "passes the rate"],
)
def test_a_faulty_loop_goes_safe_and_rises_from_there(site, script):
    site.loop.script = script
    assert site.ticks() == [35]
    site.loop.script = None
    assert site.ticks(2) == [37, 39]
    assert site.guarded.problems == {}


@pytest.mark.parametrize("wish", [np.nan, np.inf])
def test_no_decision_is_the_safe_setting_even_under_an_override(site, wish):
    site.order("override", "a", value=41, lasts_ns=HOUR)
    site.loop.wishes["a"] = wish
    assert site.ticks() == [35]


def test_without_a_safe_setting_a_failure_holds_what_is_there():
    site = Site(CAPS, 400)
    site.order("arm", "a")
    site.loop.wishes["a"] = 200
    site.ticks()
    site.loop.script = fail
    site.ticks()
    site.agent.away = True
    site.ticks()
    site.guarded.close()
    assert site.dials.writes == [("a", 200)]


@pytest.mark.parametrize(("watchdog", "kept"), [(None, 35), (lambda _: "", 39)], ids=["it", "dog"])
def test_without_the_store_it_goes_safe_and_stays_so_unless_a_watchdog_does(watchdog, kept):
    site = Site()
    site.guarded = site.agent.guard(site.loop, watchdog=watchdog)
    site.order("arm", "a")
    site.ticks()
    site.agent.away = True
    site.dials.silent = {"a"}
    assert site.ticks() == [42]
    site.dials.silent = set()
    assert site.ticks() == [35]
    site.dials.values["a"] = 39
    assert site.ticks() == [kept]


def test_a_standby_that_loses_the_store_goes_safe_too(site):
    standby = site.other()
    site.ticks()
    standby.tick()
    site.agent.away = True
    assert site.ticks(1, standby) == [35]


def test_a_standby_takes_over_after_the_term_and_the_old_owner_is_shut_out(site):
    standby, periods = site.other(), []
    for _ in range(3):
        site.ticks()
        standby.tick()
        assert not standby.leads

    def paused(guard):
        guard.remember(b"ledger")
        setting = site.loop.propose(guard)
        standby.attend()
        standby.loop.script = lambda later: periods.append((later.epoch, later.recall()))
        site.ticks(1, standby)
        for late in (lambda: guard.remember(b"old"), lambda: guard.send(["a", "b"], setting)):
            with pytest.raises(LeaseLost):
                late()
        periods.append(guard.epoch)

    site.loop.script = paused
    site.ticks()
    (epoch, memory), old_epoch = periods
    assert epoch > old_epoch and memory == b"ledger"
    site.ticks()
    assert not site.guarded.leads


def test_a_clean_stop_goes_safe_and_frees_the_lease(site):
    site.ticks()
    site.guarded.close()
    assert site.dials.values["a"] == 35
    (next_one := site.other()).tick()
    assert next_one.leads and site.dials.values["a"] == 37
    assert site.dials.stamps == sorted(set(site.dials.stamps))


def test_a_step_that_was_called_off_writes_nothing_more(site):
    def slow(guard):
        setting = site.loop.propose(guard)
        site.guarded.call_off("too slow")
        guard.send(["a", "b"], setting)

    site.loop.script = slow
    assert site.ticks() == [35]
    assert site.guarded.problems == {"step": "too slow"}


def test_a_clock_that_goes_back_goes_safe_until_it_has_caught_up(site):
    site.ticks(5)
    site.agent.advance(-240)
    assert site.ticks(4) == [35, 35, 37, 39]


@pytest.mark.parametrize("stray", [30, 50])
def test_a_stray_write_is_corrected_and_reported_and_lifts_no_ceiling(site, stray):
    site.ticks()
    site.dials.values["a"] = stray
    assert site.ticks() == [44]
    assert site.guarded.faults["a"].cause == "stray"
    site.ticks()
    assert site.guarded.faults == {}


def test_a_refused_write_and_a_silent_device_are_faults_of_armed_targets_only(site):
    site.dials.stuck = {"a"}
    site.ticks()
    assert site.guarded.faults == {"a": ("refused", "notWritable")}
    site.dials.silent = {"a", "b"}
    site.ticks()
    assert site.guarded.faults == {"a": ("silent", "no answer")}


def test_a_device_that_is_silent_in_shadow_is_shown_and_logged_once(caplog):
    site = Site(mode="shadow")
    site.dials.silent = {"b"}
    site.ticks(3)
    assert LoopState.decode(site.agent.documents[STATE + "toy"]).faults == {"b": "no answer"}
    assert site.guarded.faults == {}
    assert caplog.text.count("b: no answer") == 1


def test_an_override_expires_and_gives_way_to_an_emergency(site):
    assert site.order("override", "a", value=38, lasts_ns=4 * MINUTE).outcome == "done"
    assert site.ticks() == [38]
    site.loop.wishes["a"], site.loop.urgent = 35, True
    assert site.ticks() == [35]
    site.loop.wishes["a"], site.loop.urgent = 45, False
    assert site.ticks(3) == [37, 39, 41]
    site.order("override", "a", value=36, lasts_ns=HOUR)
    assert site.ticks() == [36]
    site.order("resume")
    assert site.ticks() == [38]


def test_an_override_keeps_to_the_bounds_and_to_armed_targets(site):
    assert "outside" in site.order("override", "a", value=50, lasts_ns=HOUR).faults[""]
    assert site.order("override", "b", value=40, lasts_ns=HOUR).faults == {"b": "it is not armed"}
    for value, lasts_ns in ((None, HOUR), (np.nan, HOUR), (40, None), (40, 999 * HOUR)):
        with pytest.raises(BadInput, match="override"):
            site.order("override", "a", value=value, lasts_ns=lasts_ns)


def test_disarming_leaves_it_safe_and_a_release_after_a_crash_restores_the_first_original(site):
    site.ticks()
    site.order("disarm", "a")
    assert site.ticks(2) == [35, 35]
    site.order("arm", "a")
    site.ticks()
    site.guarded = site.other()
    site.ticks(2)
    assert site.order("release").count == 1
    assert site.ticks() == [40]
    assert site.order("release", "a").outcome == "refused"


def test_a_release_that_fails_keeps_the_original_unless_it_is_to_be_forgotten(site):
    site.ticks()
    site.dials.silent = {"a"}
    assert site.order("release", "a").faults == {"a": "no answer"}
    site.dials.silent = set()
    assert site.ticks() == [42]
    assert site.order("release", "a", forget=True).outcome == "done"
    assert site.order("release").count == 0


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda site: site.dials.stuck.add("b"), "notWritable"),
        (lambda site: site.dials.silent.add("b"), "no answer"),
        (lambda site: site.dials.values.update(b=400), "check the address and the scale"),
        (lambda site: site.dials.values.update(b=41), "something else has been changing"),
        (lambda site: order(site.other(name="rival"), "arm", "b"), "'rival' holds the dial b"),
    ],
    ids=["no write access", "silent", "out of bounds", "another writer", "another loop"],
)
def test_the_preflight_refuses_a_target_and_arms_the_others(spoil, message):
    site = Site()
    site.ticks()
    spoil(site)
    outcome = site.order("arm", "a,b,c")
    assert (outcome.outcome, outcome.count, outcome.failed) == ("partial", 1, 2)
    assert message in outcome.faults["b"]
    site.dials.writes.clear()
    site.ticks()
    assert site.dials.writes == [("a", 42)]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda dials: dials.stuck.add("b"), "notWritable"),
        (lambda dials: dials.values.update(b=300), "something else has been changing"),
    ],
    ids=["locked", "another writer"],
)
def test_so_it_does_for_a_fenced_target_that_can_be_probed(spoil, message):
    site = Site(CAPS, 400)
    dials = site.dials
    dials.probe = lambda targets, stamp: dials.write(targets, dials.read(targets).values, stamp)
    site.loop.script = lambda guard: guard.read(["a", "b"])
    site.ticks()
    spoil(dials)
    outcome = site.order("arm", "a,b")
    assert outcome.count == 1 and message in outcome.faults["b"]


def test_a_target_can_be_armed_once_the_other_writer_has_stopped():
    site = Site()
    site.ticks()
    site.dials.values["a"] = 41
    site.ticks(6)
    assert site.order("arm", "a").outcome == "done"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mode": "observe"}, 'mode = "observe"'),
        ({"mode": "shadow"}, 'mode = "shadow"'),
        ({"delay": Duration(HOUR)}, "`delay`"),
        ({"place": "other dial"}, "no longer says"),
    ],
    ids=["observe", "shadow", "delay", "device"],
)
def test_a_changed_config_bars_an_armed_target(site, keys, message):
    site.guarded.close()
    site.dials.writes.clear()
    site.guarded = site.other(**keys)
    site.ticks()
    assert site.guarded.faults["a"].cause == "config"
    assert message in site.order("arm", "a").faults["a"]
    site.guarded.close()
    assert site.dials.writes == []


def test_the_watchdog_lets_go_before_an_original_is_put_back(site):
    def hear(beat):
        if not beat.units:
            held.append(site.dials.values["a"])
        return ""

    held = []
    site.guarded.close()
    site.guarded = site.agent.guard(site.loop, watchdog=hear)
    assert site.order("release").outcome == "done"
    assert held[:2] == [35, 40]


def test_a_release_that_the_config_forbids_leaves_the_target_to_the_watchdog(site):
    site.guarded.close()
    heard = []
    loop = Toy(site.dials, mode="shadow")
    site.guarded = site.agent.guard(loop, watchdog=lambda it: heard.append(it) or "")
    assert site.order("release", "a").outcome == "refused"
    assert heard[-1].units == {"a": ("dial a", False)}


def test_an_order_to_arm_lapses_while_no_controller_runs_and_one_to_disarm_does_not(site):
    agent = site.agent
    for action, target in (("arm", "b"), ("disarm", "a")):
        state, request = agent.documents[STATE + "toy"], Request(action=action, targets=target)
        agent.documents[STATE + "toy"] = with_order(state, request, "me", agent.time_ns)
    agent.advance(3600)
    site.ticks(2)
    orders = LoopState.decode(agent.documents[STATE + "toy"]).orders
    assert [each.outcome for each in orders] == ["done", "refused", "done"]
    assert site.dials.values == {"a": 35, "b": 40}


def test_nothing_is_armed_whose_original_may_not_have_been_saved():
    site = Site(CAPS, 400)
    change = site.agent.change_document

    def full(name, edit):
        if b"dial a" in edit(site.agent.documents.get(name, b"")) and "holdings" in name:
            site.agent.away = True
        return change(name, edit)

    site.agent.change_document = full
    with pytest.raises(Exception, match="away"):
        site.order("arm", "a")
    site.agent.away = False
    site.ticks()
    assert site.dials.writes == []


def test_a_loop_that_is_armed_as_a_whole_saves_each_new_target_s_original():
    site = Site(Rails("", 0, 1, safe=0, whole=True), 0)
    assert "as a whole" in site.order("arm", "a").faults[""]
    assert site.order("arm").outcome == "done"
    site.loop.wishes = {"a": 1}
    assert site.ticks() == [1]
    site.dials.values["job 7"], site.loop.wishes = 0.5, {"job 7": 1, "b": 1}
    assert site.ticks() == [0]

    def tidy(guard):
        assert guard.held() == ["a", "job 7", "b"]
        guard.release(["a", "b"])
        assert guard.held() == ["job 7"]

    site.loop.script = tidy
    site.ticks()
    assert site.guarded.error is None
    site.loop.script = None
    site.order("release")
    site.ticks()
    assert site.dials.values == {"a": 0, "b": 0, "job 7": 0.5}


def test_odd_names_stay_text_in_the_audit(local):
    name, target = 'wa"ter\\ (1)', "r.1+ü"
    site = Site(series=local, name=name)
    site.dials.values = {target: 40, "rx1+ü": 40, "a": 40}
    site.loop.wishes = dict.fromkeys(site.dials.values, 99)
    site.ticks(3)
    found = read_decisions(local, name, {target}, 0, site.agent.time_ns, 2)
    assert [(each.target, each.setting, each.changed_by) for each in found] == [
        (target, 45, "bounds")
    ] * 2
    assert (found[0].inputs, found[0].shadows) == ({"temp": 119}, {"bold": 100})
