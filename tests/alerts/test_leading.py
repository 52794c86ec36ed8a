"""From stored readings to deliveries, with a real store and real checks on an injected clock."""

import random
import tomllib

import pytest

from rackloop.analytics.notifying.channel import Answer, Deferred, Refused, Unreachable
from rackloop.analytics.notifying.describing import Describer
from rackloop.analytics.notifying.leader import Leader
from rackloop.analytics.notifying.listing import list_alerts
from rackloop.analytics.notifying.notices import title_of
from rackloop.analytics.notifying.outage import Outage
from rackloop.analytics.notifying.saving import ROOT, Overtaken, SavedState
from rackloop.analytics.notifying.sender import Sender
from rackloop.analytics.notifying.state import Identity, State
from rackloop.core.clock import DAY, SECOND
from rackloop.core.config import Config
from rackloop.core.errors import Unavailable
from rackloop.core.labels import Matcher
from rackloop.core.timetext import format_time
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store
from tests.alerts.desk import MAIL, Desk, notifying
from tests.analytics.local_agent import LocalAgent, minute

HOT = """
[[check]]
name = "Hot"
expr = "temperature"
above = 80
clear = 75
labels.severity = "critical"
annotations.summary = "{{ $labels.host }} is at {{ $value }}"
"""
SILENT = '[[check]]\nname = "HostSilent"\nexpr = "load"\nmissing = "2m"\n'
FIRING, RESOLVED = "[critical] Hot: 1 firing on n1", "[resolved] Hot: 1 resolved on n1"


class Agent(LocalAgent):
    """One of a store's agents, whose writes of documents can be made to fail."""

    def __init__(self, store):
        super().__init__(store)
        self.documents, self.token, self.fault = store.documents, 1, lambda: None
        self.read, self.silences = self.documents.read, list

    def lease(self):
        return self.token

    def swap(self, *arguments):
        self.fault()
        swapped = self.documents.swap(*arguments)
        self.fault()
        return swapped

    def change(self, *arguments):
        self.fault()
        self.documents.change(*arguments)


class Channel:
    def __init__(self):
        self.sent, self.attempts, self.outcomes = [], [], []

    def send(self, notice, only=()):
        self.attempts.append((notice, only))
        outcome = self.outcomes.pop(0) if self.outcomes else Answer("ok")
        if isinstance(outcome, Exception):
            raise outcome
        self.sent.append(notice)
        return outcome


class Site:
    def __init__(self, store):
        self.store, self.agent, self.channel = store, Agent(store), Channel()
        self.now_ns = minute(0)
        self.start(HOT)

    def start(self, checks, receivers=MAIL):
        """A new notifier, which knows only what the store does."""
        self.checks, self.settings = checks, notifying(checks + receivers)
        self.leader = Leader(self.settings, self.agent, lambda: self.now_ns)
        receiver = self.settings.receivers[0]
        trays = [self.leader.trays.of[receiver.title]]
        self.sender = Sender(receiver, self.channel, trays, self.agent, lambda: self.now_ns)

    def run(self, first, last, evaluating=True, outage=None):
        """The titles of what is sent from one minute to another."""
        before = len(self.channel.sent)
        for number in range(first, last + 1):
            if evaluating:
                self.agent.run(self.checks, number, number)
            for second in (2, 35):
                self.now_ns = minute(number) + second * SECOND
                self.step(outage)
        return [title_of(each) for each in self.channel.sent[before:]]

    def step(self, outage=None):
        while self.leader.step(outage):
            pass
        while self.sender.step():
            pass


@pytest.fixture
def site(tmp_path):
    with Store.open(StoreConfig(data=tmp_path / "data")) as store:
        yield Site(store)


@pytest.mark.parametrize("restart", range(1, 8))
def test_a_flapping_sensor_gives_one_firing_and_one_resolved_mail_wherever_it_restarts(
    site, restart
):
    site.agent.put("temperature", [79, 81, 79, 82, None, 81, 74], host="n1")
    titles = site.run(0, restart - 1)
    site.start(HOT)
    assert titles + site.run(restart, 10) == [FIRING, RESOLVED]
    firing, resolved = (each.items[0] for each in site.channel.sent)
    assert (firing.value, firing.annotations) == (81, {"summary": "n1 is at 81"})
    assert (resolved.since_ns, resolved.ended_ns) == (minute(1), minute(6))


def test_what_passed_while_the_notifier_was_down_is_told(site):
    site.agent.put("temperature", [70] * 100 + [90, 90] + [70] * 100, host="n1")
    assert not site.run(0, 1)
    site.agent.run(HOT, 2, 199)
    site.start(HOT)
    assert site.run(200, 201) == ["[critical] Hot: 1 fired and resolved on n1"]
    (item,) = site.channel.sent[0].items
    assert (item.value, item.since_ns, item.ended_ns) == (90, minute(100), minute(102))


def test_an_alert_that_goes_unevaluated_is_not_resolved(site):
    site.agent.put("temperature", [90] * 100, host="n1")
    assert site.run(0, 2) == [FIRING]
    assert not site.run(3, 20, evaluating=False)
    site.start(HOT)
    assert not site.run(90, 91, evaluating=False)
    (group,) = list_alerts(site.agent, site.settings.config, [], [], None, site.now_ns)
    assert (group.firing, group.alerts[0].since) == (1, format_time(minute(0)))
    assert not site.run(92, 94)


def test_a_backfill_sends_nothing(site):
    site.agent.put("temperature", [70, 90, 70] * 10, first=-40, host="n1")
    site.agent.run(HOT, -40, -29)
    assert not site.run(0, 2)
    site.agent.run(HOT, -40, 2)
    other = HOT.replace("Hot", "Other").replace("80", "60").replace("75", "55")
    site.agent.put("temperature", [70] * 3, host="n2")
    site.agent.run(other, -40, 2)
    assert site.agent.states(2, 2) == {"n1": "F", "n2": "F"}
    assert not site.run(3, 5)


def test_a_backfill_of_a_paused_check_sends_nothing(site):
    site.agent.put("temperature", [70, 70, 70, 90, 70, 70, 70, 70], host="n1")
    site.agent.put("rackloop_operator_paused", [0, 0, 1, 1, 1, 1, 0], operator="Hot")
    assert not site.run(0, 1) + site.run(2, 5, evaluating=False)
    site.agent.run(HOT, 2, 5)
    assert not site.run(6, 8)


def test_a_check_of_another_agent_is_told_and_forgotten_once_nobody_runs_it(site):
    site.agent.put("temperature", [90] * 5, host="n1")
    site.agent.put("rackloop_operator_paused", [0] * 3, operator="Hot")
    site.start("")
    site.checks = HOT
    assert site.run(0, 2) == [FIRING]
    assert not site.run(3, 20, evaluating=False)
    assert site.leader.firing == 0


def test_another_system_s_alerts_of_the_same_name_are_left_alone(site):
    site.agent.run(HOT, 0, 5)
    site.agent.put("ALERTS", [1] * 5, first=0.5, alertname="Hot", alertstate="firing", host="x")
    assert not site.run(0, 5, evaluating=False)


def test_what_already_fires_is_told_with_its_true_start(site):
    site.agent.put("temperature", [90] * 40, first=-30, host="n1")
    site.agent.run(HOT, -30, -1)
    assert site.run(0, 2) == [FIRING]
    assert site.channel.sent[0].items[0].since_ns == minute(-30)


def test_after_a_failover_the_new_owner_sends_the_queue_and_the_old_one_does_not(site):
    site.agent.put("temperature", [90] * 10, host="n1")
    site.channel.outcomes = [Unreachable("down")] * 100
    assert not site.run(0, 2)
    former, old_sender = site.agent, site.sender
    former.token, site.channel.outcomes = None, []
    site.now_ns += 60 * SECOND
    assert not old_sender.step()
    site.agent = Agent(site.store)
    site.start(HOT)
    assert site.run(4, 5) == [FIRING]
    former.token = 1  # as if it had not noticed yet
    assert not old_sender.step()
    assert len({notice.id for notice, _ in site.channel.attempts}) == 1


@pytest.mark.parametrize("seed", range(3))
def test_failing_writes_neither_lose_nor_repeat_a_notice(site, seed):
    chance = random.Random(seed)

    def fault():
        if chance.random() < 0.2:
            raise Unavailable("no answer")

    site.agent.put("temperature", [70] * 2 + [90] * 8 + [70] * 20, host="n1")
    site.run(0, 0)
    site.agent.fault = fault
    for number in range(1, 25):
        site.agent.run(HOT, number, number)
        for second in (2, 20, 40):
            site.now_ns = minute(number) + second * SECOND
            try:
                site.step()
            except Unavailable:
                continue
    assert [*map(title_of, site.channel.sent)] == [FIRING, RESOLVED]


def test_a_notice_that_fails_alone_holds_up_only_its_own_group(site):
    both = HOT + HOT.replace('"Hot"', '"Warm"')
    site.start(both)
    site.agent.put("temperature", [90] * 10, host="n1")
    site.channel.outcomes = [Deferred("later"), Answer("ok"), Refused("never")]
    assert len(site.run(0, 4)) == 1
    first, second, third = (notice.id for notice, _ in site.channel.attempts)
    assert first == third != second
    assert site.sender.counts == {"sent": 1, "failures": 1, "refused": 1, "abandoned": 0}


def test_only_the_recipients_that_are_owed_get_it_again_even_after_a_restart(site):
    site.agent.put("temperature", [90] * 10, host="n1")
    site.channel.outcomes = [Answer("ok", owed=["b"])]
    site.run(0, 1)
    site.start(HOT)
    site.run(2, 5)
    assert [only for _, only in site.channel.attempts] == [[], ["b"]]


def test_a_notice_is_given_up_after_three_days(site):
    site.start(HOT, MAIL + '[alerts]\nrepeat_interval = "0s"')
    site.agent.put("temperature", [90] * 10, host="n1")
    site.channel.outcomes = [Unreachable("down")] * 100
    site.run(0, 2)
    site.now_ns += 4 * DAY
    site.step()
    site.step()
    assert site.sender.counts["abandoned"] == 1
    assert not SavedState(site.agent).load().outboxes["smtp"].queue


def test_alertmanager_hears_each_alert_at_once_then_again_and_then_its_end(site):
    site.start(HOT, '[[notify]]\ntype = "alertmanager"\nurl = "http://127.0.0.1:1"')
    site.agent.put("temperature", [90, 91, 92, 70, 70, 70], host="n1")
    site.run(0, 5)
    heard = [(it.change, it.value, it.ended_ns) for each in site.channel.sent for it in each.items]
    assert heard == [
        *(("ongoing", value, 0) for value in (90, 91, 92)),
        ("resolved", 90, minute(3)),
    ]


def test_the_history_of_a_threshold_is_its_readings_and_that_of_silence_is_a_count(site):
    site.start(HOT + SILENT)
    site.agent.put("temperature", [70] * 30 + [90] * 9, first=-30, host="n1")
    for host, minutes in (("n1", 30), ("n2", 30), ("n3", 40)):
        site.agent.put("load", [1] * minutes, first=-30, host=host)
    site.run(0, 4)
    describer = Describer(site.settings.config, site.agent, 10)
    histories = {each.group["alertname"]: describer.history(each) for each in site.channel.sent}
    hot, silent = histories["Hot"], histories["HostSilent"]
    assert (hot.names, hot.thresholds) == ([{"host": "n1"}], {"above": 80, "clear": 75})
    assert (hot.values[0, -100], hot.values[0, -1]) == (70, 90)
    assert (silent.values[0, -100], silent.values[0, -1]) == (3, 1)


def test_the_state_of_50_000_alerts_outgrows_one_document_and_comes_back_whole(site):
    chance, desk = random.Random(0), Desk()
    desk.down.add("smtp")
    for number in range(50_000):
        desk.fire("Hot", f"n{number}", serial=chance.randbytes(80).hex())
    desk.run(60, every=30)
    (notice,) = desk.state.outboxes["smtp"].queue
    assert title_of(notice) == "[warning] Hot: 50,000 firing on n[0-49999]"
    SavedState(site.agent).save(desk.state)
    assert len(site.store.documents.versions()) > 1
    assert SavedState(site.agent).load() == desk.state


def _state(*names):
    state = State()
    for name in names:
        state.fire({"alertname": name}, 1, 1)
    return state


@pytest.mark.parametrize("writes", range(12))
def test_a_save_that_breaks_off_leaves_the_old_state_or_the_new(site, writes):
    saved, countdown = SavedState(site.agent, piece_bytes=30), iter(range(writes))
    saved.save(_state("older"))
    saved.save(_state("old"))
    site.agent.fault = lambda: next(countdown)
    try:
        saved.save(_state("new", "and more"))
    except StopIteration:
        assert SavedState(site.agent).load() in (_state("old"), _state("new", "and more"))
    else:
        assert SavedState(site.agent).load() == _state("new", "and more")


def test_a_former_owner_cannot_save(site):
    former, successor = (SavedState(site.agent, piece_bytes=30) for _ in range(2))
    former.save(_state("first"))
    successor.claim()
    successor.load()
    with pytest.raises(Overtaken):
        former.save(_state("stale"))
    successor.save(_state("second"))
    assert SavedState(site.agent).load() == _state("second")


def test_an_unreadable_state_means_telling_again(site):
    site.agent.put("temperature", [90] * 10, host="n1")
    assert site.run(0, 1) == [FIRING]
    site.store.documents.change(ROOT, lambda value: value[:-9])
    site.start(HOT)
    assert site.run(2, 4) == [FIRING]


class Watch:
    """StoreUnreachable, with an attempt every five seconds."""

    def __init__(self, file, now_ns):
        settings, self.now_ns, self.channel = notifying(MAIL), now_ns, Channel()
        self.outage = Outage(settings, Identity("agent1", "127.0.0.1:8086", "/data"), file)
        trays = [self.outage.trays.of["smtp"]]
        self.sender = Sender(settings.receivers[0], self.channel, trays, None, lambda: self.now_ns)

    def run(self, seconds, failure=""):
        before = len(self.channel.sent)
        for _ in range(seconds // 5):
            self.outage.note(failure, self.now_ns, self.now_ns)
            self.outage.tell([], self.now_ns)
            self.sender.step()
            self.now_ns += 5 * SECOND
        return [title_of(each) for each in self.channel.sent[before:]]


def test_an_outage_is_told_once_and_resolved_even_across_a_restart(tmp_path):
    watch = Watch(tmp_path / "outage", minute(0))
    assert not watch.run(50, "disk full") + watch.run(5) + watch.run(50, "disk full")
    assert watch.run(600, "disk full") == ["[critical] StoreUnreachable: 1 firing on agent1"]
    assert watch.channel.sent[0].items[0].annotations["cause"] == "disk full"
    assert not watch.run(10) + watch.run(100, "disk full")
    again = Watch(tmp_path / "outage", watch.now_ns)
    assert not again.run(100, "disk full")
    assert again.run(600) == ["[resolved] StoreUnreachable: 1 resolved on agent1"]
    assert again.channel.sent[0].thread == watch.channel.sent[0].id
    assert not [*tmp_path.iterdir()]


def test_hosts_that_an_outage_made_silent_are_not_told_after_it(site, tmp_path):
    site.start(SILENT)
    site.agent.put("load", [1, 1, *[None] * 11, 1, 1, 1, 1, 1, 1, 1, 1], host="n1")
    site.run(0, 1)
    watch = Watch(tmp_path / "outage", minute(2))
    watch.run(480, "no answer")
    watch.run(60)
    site.agent.run(SILENT, 2, 10)
    assert not site.run(11, 11, outage=watch.outage.latest)
    assert site.leader.firing == 1
    site.start(SILENT)
    assert not site.run(12, 20)


@pytest.mark.parametrize("back", [10, 3000])
def test_after_downtime_only_hosts_that_stay_silent_are_told(site, back):
    site.start(SILENT)
    for first, count in ((0, 2), (back, 12)):
        site.agent.put("rackloop_uptime_seconds", [1] * count, first=first)
        site.agent.put("load", [1] * count, first=first, host="fine")
    site.agent.put("load", [1, 1], host="dead")
    assert not site.run(0, 1)
    site.start(SILENT)
    assert not site.run(back, back, evaluating=False)
    site.agent.run(SILENT, back - 8, back)
    (title,) = site.run(back + 1, back + 11)
    assert title.endswith("HostSilent: 1 firing on dead")


def test_the_listing_has_values_starts_and_what_mutes(site):
    slow = HOT.replace("clear", 'for = "3m"\nclear') + SILENT
    slow += '[[check]]\nname = "BrokerDown"\nwhen = "connected == 0"\n'
    for host, first in (("n10", 0), ("n2", 1), ("n3", 4)):
        site.agent.put("temperature", range(81, 90), first=first, host=host)
    site.agent.put("load", [1], host="n1")
    site.agent.put("connected", [0] * 6)
    site.agent.run(slow, 0, 5)
    desk = Desk()
    desk.silence(3600, hosts="n[2-3]")
    config = Config(tomllib.loads(slow))
    hot, broker, silent = list_alerts(site.agent, config, desk.silences, [], 2, minute(5.5))
    assert (hot.firing, hot.pending, hot.silenced, hot.hostlist) == (2, 1, 2, "n[2-3,10]")
    assert [(it.labels["host"], it.value, it.since, it.silenced_by) for it in hot.alerts] == [
        ("n2", 85, format_time(minute(1)), ["s"]),
        ("n10", 86, format_time(minute(0)), []),
    ]
    assert (broker.alerts[0].value, silent.alerts[0].inhibited_by) == (0, "BrokerDown")
    chosen = [Matcher("host", "=~", "n1.*")]
    hot, silent = list_alerts(site.agent, config, [], [], 1, minute(5.5), chosen)
    assert (hot.firing, hot.alerts[0].labels["host"], silent.inhibited) == (1, "n10", 1)
