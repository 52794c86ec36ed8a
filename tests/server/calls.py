"""Calls to an agent as any HTTP client would make them, without rackloop's own client."""

import json
import subprocess
import sys
from contextlib import closing
from http.client import HTTPMessage
from typing import NamedTuple
from urllib.parse import urlencode

from tests.agent_process import PATIENCE_SECONDS

OWNER = object()
TOKENS = {name: f"secret-of-{name}" for name in ("reader", "writer", "steerer", "node")}
# Loopback addresses that a test can call from.
READING_ADDRESS, WRITING_ADDRESS = "127.0.0.2", "127.0.0.5"


class Answer(NamedTuple):
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def json(self):
        assert self.headers.get_content_type() == "application/json"
        return json.loads(self.body)


def call(agent, method, path, body=None, headers=None, token=OWNER, source=None):
    token = agent.token if token is OWNER else token
    credentials = {"Authorization": f"Bearer {token}"} if token else {}
    with closing(agent.connect()) as connection:
        if source:
            connection.source_address = (source, 0)
        connection.request(method, path, body, credentials | (headers or {}))
        return answer_on(connection)


def answer_on(connection):
    with connection.getresponse() as response:
        return Answer(response.status, response.headers, response.read())


def write(agent, body, parameters="", **options):
    body = body.encode() if isinstance(body, str) else body
    return call(agent, "POST", f"/write?{parameters}", body, **options)


def begin_write(agent, length):
    """A connection that has sent the headers of a write, and none of its body."""
    connection = agent.connect()
    connection.putrequest("POST", "/write")
    connection.putheader("Authorization", f"Bearer {agent.token}")
    connection.putheader("Content-Length", length)
    connection.endheaders()
    return closing(connection)


def query(agent, expression, **parameters):
    """The result of an instant query."""
    answer = call(agent, "GET", f"/api/v1/query?{urlencode({'query': expression, **parameters})}")
    assert answer.status == 200, answer.body
    return answer.json["data"]["result"]


def export(agent, selector):
    return call(agent, "GET", f"/api/rackloop/export?{urlencode({'match[]': selector})}")


def stored(agent, selector):
    """The stored samples as sorted lines."""
    answer = export(agent, selector)
    assert answer.status == 200, answer.body
    return sorted(answer.body.decode().splitlines())


def figure(agent, series):
    """The current value of one of the agent's own series, or 0."""
    lines = call(agent, "GET", "/metrics").body.decode().splitlines()
    return float(dict(line.rsplit(" ", 1) for line in lines).get(series, 0))


def refused(agent, cause):
    return figure(agent, f'rackloop_refused_total{{cause="{cause}"}}')


def status(agent):
    return call(agent, "GET", "/api/rackloop/status").json


def rackloop(*arguments, env=None):
    command = [sys.executable, "-m", "rackloop", *map(str, arguments)]
    return subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
