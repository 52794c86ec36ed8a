"""The guard by the real clock, the watchdog, and the agent's routes for loops."""

import asyncio
import contextlib
import json
import subprocess
import sys
import threading
import time

import pytest

from rackloop.client.connection import AgentError, Connection
from rackloop.client.control import PATH, armed_inputs
from rackloop.controllers.actuators.snmp_config import SnmpConfig
from rackloop.controllers.controller import LoopSection
from rackloop.controllers.guarding import service
from rackloop.controllers.guarding.agent import RemoteAgent
from rackloop.controllers.guarding.guarded import GuardedLoop
from rackloop.controllers.guarding.service import keep_running
from rackloop.controllers.heartbeats import Heartbeat, Unit, WatchdogConfig, tell_watchdog
from rackloop.controllers.watchdog import Watchdog
from rackloop.core.clock import MILLISECOND
from rackloop.core.config import Duration, Secret
from rackloop.core.control import STATE, Request, with_order
from rackloop.core.errors import Damaged, Unavailable
from tests.agent_process import AgentProcess, wait_until
from tests.controllers.cooling_unit import BASE, WRITER, CoolingUnit
from tests.controllers.guard_rig import MemoryAgent, order
from tests.controllers.test_guard import Dials, Site, Toy
from tests.services.snmp import free_udp_ports


def test_a_step_that_hangs_is_called_off_and_then_ends_the_process():
    agent, dials, freed = MemoryAgent(), Dials(a=40, b=40), threading.Event()
    agent.now_ns = time.time_ns
    loop = Toy(dials, interval=Duration(100 * MILLISECOND))
    loop.script = lambda guard: freed.wait()
    guarded = GuardedLoop(loop, agent)
    order(guarded, "arm", "a")
    try:
        with pytest.raises(Unavailable, match="hangs"):
            keep_running(guarded, 50 * MILLISECOND, 150 * MILLISECOND, threading.Event())
        assert dials.values["a"] == 35 and "longer than 150ms" in guarded.problems["step"]
    finally:
        freed.set()


def armed_for_release_in_pieces(agent):
    dials = Dials(**dict.fromkeys("abcdef", 40))
    loop = Toy(dials)
    loop.rails = loop.rails._replace(released_at_once=2)
    guarded = agent.guard(loop)
    assert order(guarded, "arm", "a,b,c,d,e,f").count == 6
    return guarded, dials


def test_a_long_release_that_gets_on_does_not_count_as_hung(monkeypatch):
    agent, stop, looked = MemoryAgent(), threading.Event(), threading.Semaphore(0)
    guarded, dials = armed_for_release_in_pieces(agent)
    pieces, release, enforce, elapsed_ns = [], dials.release, service._enforce, [0]

    def slow_release(targets, *more):
        for wait_ns in 0, 9:
            elapsed_ns[0] += wait_ns
            while looked.acquire(blocking=False):
                pass
            assert looked.acquire(timeout=60) and looked.acquire(timeout=60)
        pieces.append(list(targets))
        if len(pieces) == 3:
            stop.set()
        return release(targets, *more)

    dials.release = slow_release
    monkeypatch.setattr(service, "elapsed_ns", lambda: elapsed_ns[0])
    monkeypatch.setattr(service, "_GLANCE_NS", MILLISECOND)
    monkeypatch.setattr(service, "_enforce", lambda *given: enforce(*given) or looked.release())
    request, state = Request(action="release"), STATE + guarded.name
    agent.change_document(state, lambda it: with_order(it, request, "ada", agent.time_ns))
    keep_running(guarded, 1, 10, stop)
    assert (pieces, guarded.error) == ([["a", "b"], ["c", "d"], ["e", "f"]], None)


def test_a_release_in_pieces_gives_up_at_one_without_any_answer():
    guarded, dials = armed_for_release_in_pieces(MemoryAgent())
    dials.silent = {"a", "c", "d"}
    assert [*order(guarded, "release").faults] == ["a", "c", "d", "e", "f"]
    dials.silent = set()
    assert order(guarded, "release").count == 5


def test_the_watchdog_is_told_what_is_armed_and_what_is_out_of_reach():
    site, heard, answer = Site(), [], ["it is away"]
    site.guarded = site.agent.guard(site.loop, watchdog=lambda it: heard.append(it) or answer[0])
    assert site.order("arm", "a").faults == {"": "it is away"}
    answer[0] = ""
    site.order("arm", "a")
    assert (heard[-1].safe, heard[-1].units) == (35, {"a": ("dial a", True)})
    site.dials.silent = {"a"}
    site.ticks(4)
    assert heard[-1].units == {"a": ("dial a", False)}
    site.order("disarm", "a")
    assert heard[-1].units == {}
    heard.clear()
    site.agent.away = True
    site.ticks()
    assert heard == []


@pytest.mark.parametrize("mode", [None, "observe"])
def test_a_new_owner_answers_for_the_armed_targets_before_its_first_step(mode):
    site, heard, stop = Site(), [], threading.Event()
    site.order("arm", "a")
    site.ticks()
    site.guarded.close()
    site.dials.writes.clear()
    loop = Toy(site.dials, mode=mode)
    guarded = site.agent.guard(loop, watchdog=lambda it: heard.append(it) or stop.set() or "")
    keep_running(guarded, MILLISECOND, 10**12, stop)
    assert heard[0].units == {"a": ("dial a", mode is None)}
    assert site.dials.writes == []


@contextlib.contextmanager
def running(watchdog):
    loop = asyncio.new_event_loop()
    task = loop.create_task(watchdog.run())
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


def test_the_watchdog_writes_only_to_armed_units_that_nobody_steers(tmp_path):
    [port], secret = free_udp_ports(1), Secret("s" * 32)
    timeout = Duration(600 * MILLISECOND)
    config = WatchdogConfig(address=f"127.0.0.1:{port}", secret=secret, timeout=timeout)
    with CoolingUnit(tmp_path, dict.fromkeys((1, 2, 3), "integer 44")) as unit:
        snmp = SnmpConfig(address=unit.address, oid=BASE + ".{rack}.0", community=Secret(WRITER))
        units = {"1": Unit(snmp.device("1"), True), "2": Unit("unit elsewhere", True)}
        beat = Heartbeat("water", (5, 1), 35, units)
        with running(Watchdog(config, {"water": snmp}, tmp_path / "armed.json")):
            wait_until(lambda: "does not name the unit elsewhere" in tell_watchdog(config, beat))
            # The same heartbeat again and again is no sign of life.
            wait_until(lambda: tell_watchdog(config, beat) and unit.get(1) == 35)
            unit.set(1, 44)
            wait_until(lambda: unit.get(1) == 35)
            assert (unit.get(2), unit.get(3)) == (44, 44)

            assert "later owner" in tell_watchdog(config, beat._replace(stamp=(4, 9), units={}))
            assert "no actuator" in tell_watchdog(config, beat._replace(loop="air", units={}))
            stranger = WatchdogConfig(address=config.address, secret=Secret("t" * 32))
            assert "does not answer" in tell_watchdog(stranger, beat._replace(stamp=(9, 9)))
    assert list(json.loads((tmp_path / "armed.json").read_text())["water"][3]) == ["1", "2"]
    (tmp_path / "armed.json").write_text("{")
    with pytest.raises(Damaged, match="delete it"):
        Watchdog(config, {}, tmp_path / "armed.json")


def test_the_watchdog_and_the_commands_load_nothing_heavy():
    code = "import sys, rackloop.controllers.watchdog, rackloop.cli.control; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "numba", "pandas", "aiohttp", "rackloop.storage"} & set(loaded)


def test_orders_over_http(tmp_path, monkeypatch):
    def post(body, loop="toy"):
        return connection.request("POST", f"{PATH}/orders", {"loop": loop}, body.encode())

    def control(*arguments):
        command = [sys.executable, "-m", "rackloop", "control", *arguments]
        return subprocess.run(command, env=agent.env, capture_output=True, text=True)

    class Hidden(LoopSection, frozen=True):
        sensed = ("slow",)

    rule = "[[rule]]\nname = 'slow'\nexpr = 'temp'"
    with AgentProcess(tmp_path / "data", rule) as agent, contextlib.ExitStack() as stack:
        monkeypatch.setenv("RACKLOOP_TOKEN", agent.token)
        connection = stack.enter_context(Connection(agent.url))
        remote = stack.enter_context(RemoteAgent(agent.url, 60, 60))
        hidden = Toy(None)
        hidden.config = Hidden(name="hidden")
        GuardedLoop(hidden, remote).tick()
        (guarded := GuardedLoop(Toy(Dials(a=40, b=40)), remote, term_ns=10**12)).tick()
        assert json.loads(post('{"action": "arm", "targets": "a"}'))["by"] == "owner"
        guarded.tick()
        assert armed_inputs(connection) == ["temp"]
        for body, loop, message in (
            ('{"action": "arm"}', "toi", "did you mean 'toy'"),
            ('{"action": "arm"}', "hidden", "would hide a dead sensor"),
            ('{"action": "arm", "by": "boss"}', "toy", "unknown field"),
            ('{"action": "arm", "targets": "n[1-"}', "toy", "brackets"),
            ('{"action": "arm", "targets": " "}', "toy", "names nothing"),
            ('{"action": "override", "value": 40}', "toy", "must last"),
        ):
            with pytest.raises(AgentError, match=message):
                post(body, loop)
        assert "either a hostlist" in control("release", "toy", "").stderr
        waiting = control("disarm", "toy", "a", "--wait", "0s")
        assert waiting.returncode == 1 and "no controller has carried out" in waiting.stderr
