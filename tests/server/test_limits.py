"""Requests at the agent's limits, and past them."""

import asyncio
import contextlib
import gc
import gzip
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rackloop.core import limits
from rackloop.core.errors import BadInput
from rackloop.server.query_lanes import QueryLanes
from rackloop.storage.promql.budget import Budget
from tests.agent_process import wait_until
from tests.server.calls import call

NILS = b"\xdd" + limits.VALUES.to_bytes(4) + b"\xc0" * limits.VALUES
COMMAS = b'{"jobs":[' + b"1," * limits.VALUES + b"1]}"


@pytest.mark.parametrize(
    "path", ["frames", "batch", "operators/series", "operators/samples", "models/version?name=m"]
)
def test_messagepack_is_counted_before_it_is_decoded(agent, path):
    answer = call(agent, "POST", f"/api/rackloop/{path}", gzip.compress(NILS, 1))
    assert answer.status == 413
    assert "5,000,000 MessagePack values" in answer.json["error"]


@pytest.mark.parametrize("path", ["jobs", "operators/health"])
def test_json_is_counted_before_it_is_decoded(agent, path):
    answer = call(agent, "POST", f"/api/rackloop/{path}", COMMAS)
    assert answer.status == 413
    assert "5,000,000 commas" in answer.json["error"]


def test_a_form_that_is_too_large_is_told_the_limit(agent):
    answer = call(agent, "POST", "/api/v1/query", b"query=" + b"a" * (4 << 20))
    assert answer.status == 413
    assert "4 MiB" in answer.json["error"]


def test_influxql_of_unclosed_quotes_is_read_once(agent):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = call(agent, "POST", "/query", b"q=" + b'\\"' * 200_000, form)
    assert "InfluxQL is not supported" in answer.json["error"]


def test_an_error_quotes_only_the_ends_of_a_long_request(agent):
    answer = call(agent, "POST", "/api/rackloop/power/cut", b'{"%b":1}' % (b"x" * 100_000))
    assert answer.json["error"].startswith("not a request to cut")
    assert len(answer.json["error"]) < 20_000


def test_series_that_share_no_label_are_answered(agent):
    lines = "".join(f'unalike,l{number}=a"b value=1\n' for number in range(200))
    assert call(agent, "POST", "/write", f"{lines}unalike value=1".encode()).status == 204
    result = call(agent, "GET", "/api/v1/query?query=-unalike").json["data"]["result"]
    assert [each["metric"] for each in result] == [*({f"l{n}": 'a"b'} for n in range(200)), {}]


def test_a_refused_query_frees_its_arrays_without_a_collection():
    arrays = []

    def work():
        arrays.append(weakref.ref(array := np.zeros(1)))
        raise BadInput(f"{array} is too large")

    async def ask():
        with ThreadPoolExecutor(1) as usual, contextlib.suppress(BadInput):
            await QueryLanes(usual).run(work, Budget())

    gc.disable()
    try:
        asyncio.run(ask())
        wait_until(lambda: arrays[0]() is None, seconds=10)
    finally:
        gc.enable()
