"""Rule files, defaults and a retired host in a real agent."""

import shutil
import signal

import pytest

from tests.agent_process import AgentProcess, wait_until
from tests.server.calls import call, figure, query, write

RULES = """
groups:
- name: heat
  interval: 200ms
  rules:
  - {alert: Hot, expr: temp > 80, labels: {severity: warning}}
  - {alert: Hot, expr: temp > 90, labels: {severity: critical, node: "{{ $labels.host }}"}}
"""
CONFIG = """
[[check]]
name = "Stuck"
interval = "200ms"
expr = "temp"
above = 80

[rules]
defaults = true
files = ["*.yml"]
"""
SINCE = "rackloop_alert_since_timestamp_seconds"


def alerts(agent):
    series = (each["metric"] for each in query(agent, 'ALERTS{alertstate="firing"}'))
    return sorted((each["alertname"], each["host"], each.get("node", "")) for each in series)


def test_alerts_of_a_file_outlive_a_kill_and_end_when_their_host_is_retired(tmp_path):
    agent = AgentProcess(tmp_path / "data", CONFIG)
    (agent.home / "heat.yml").write_text(RULES)
    of_n1 = [("Hot", "n1", ""), ("Stuck", "n1", "")]
    of_n2 = [("Hot", "n2", ""), ("Hot", "n2", "n2"), ("Stuck", "n2", "")]
    with agent:
        assert figure(agent, "rackloop_store_max_series") == 10_000_000
        free = shutil.disk_usage(tmp_path).free
        assert figure(agent, "rackloop_store_free_bytes") == pytest.approx(free, rel=0.5)
        assert write(agent, "temp,host=n1 value=85\ntemp,host=n2 value=95").status == 204
        wait_until(lambda: alerts(agent) == sorted(of_n1 + of_n2), "the alerts")
        agent.kill()
    with agent:
        (agent.home / "rackloop.toml").write_text(f"{CONFIG}retired = 'n2'\n")
        agent.process.send_signal(signal.SIGHUP)
        wait_until(lambda: alerts(agent) == of_n1, "the retired host's alerts to end")
        changes = query(agent, f'changes({SINCE}{{host="n1"}}[1h])')
        assert [each["value"][1] for each in changes] == ["0", "0"]
    assert "ERROR" not in agent.log


def test_a_check_that_is_removed_leaves_the_list_of_alerts_at_once(tmp_path):
    kept, removed = (
        f'[[check]]\nname = "{name}"\ninterval = "200ms"\ndelay = "0s"\nwhen = "vector(1)"\n'
        for name in ("Kept", "Removed")
    )

    def listed():
        answer = call(agent, "GET", "/api/v1/alerts").json
        return {alert["labels"]["alertname"] for alert in answer["data"]["alerts"]}

    def reported():
        return {each["metric"]["operator"] for each in query(agent, "rackloop_operator_success")}

    with AgentProcess(tmp_path / "data", kept + removed) as agent:
        wait_until(lambda: listed() == reported() == {"Kept", "Removed"}, "the alerts")
        states = "/api/rackloop/operators/states"
        wait_until(lambda: all(each["owner"] for each in call(agent, "GET", states).json))
        (agent.home / "rackloop.toml").write_text(kept)
        agent.process.send_signal(signal.SIGHUP)
        wait_until(lambda: listed() == reported() == {"Kept"}, "one alert to go")
