"""One setting of one device over SNMP, written and read back. The watchdog uses this too."""

import asyncio
import math
import re
import struct
from decimal import Decimal
from typing import NamedTuple

from pysnmp.proto.rfc1905 import errorStatus

from rackloop.collectors.devices import snmp_messages as messages
from rackloop.collectors.devices.points import Point, number_in, single_precision
from rackloop.collectors.devices.snmp_messages import INTEGER, NOTHING, Pdu, Value, encode_oid
from rackloop.collectors.devices.snmp_session import SnmpSession
from rackloop.collectors.source import Problem
from rackloop.controllers.actuators.snmp_config import SnmpConfig
from rackloop.core.clock import SECOND

_SETTLING_SHARE = 0.25  # of the timeout: some units show a new setting a moment after taking it
_DECIMALS = 6


class Answer(NamedTuple):
    value: float  # NaN if the device did not say
    fault: str = ""


class SnmpUnit:
    """Its calls raise nothing, and each ends within a few timeouts."""

    def __init__(self, config: SnmpConfig, rack: str) -> None:
        self._config, self._timeout_s = config, config.timeout / SECOND
        self._address, self._oid = config.place(rack)
        self._session = SnmpSession(config, str(self._address), 1)
        self._point = Point(name="setting", scale=config.scale, offset=config.offset)
        self._like = Value(INTEGER, b"")  # what it last said, whose type a write must have

    async def read(self) -> Answer:
        try:
            reply = await self._ask(messages.GET, NOTHING)
        except Problem as problem:
            return Answer(math.nan, str(problem))
        value = dict(reply.bindings).get(encode_oid(self._oid), NOTHING)
        number = number_in(value.said)
        if number is not None and value.tag == messages.OPAQUE:
            number = single_precision(number)
        if reply.status or not (sample := self._point.sample(number)):
            remedy = "check it with snmpget; that of a single value ends in .0"
            return Answer(math.nan, f"{self._address} has no number at {self._oid}; {remedy}")
        self._like = value
        return Answer(float(sample[1]))

    async def write(self, setting: float) -> Answer:
        """A request that got no answer is repeated only after a read shows that it was lost."""
        config = self._config
        wanted, offset, scale = (Decimal(repr(it)) for it in (setting, config.offset, config.scale))
        exact = (wanted - offset) / scale
        # A text or a float can hold an original that lies between the loop's steps.
        has_fractions = self._like.tag in (messages.OCTETS, messages.OPAQUE)
        number = float(round(exact, _DECIMALS if has_fractions else 0))
        meant = number * config.scale + config.offset
        for _ in range(2):
            try:
                reply = await self._ask(messages.SET, _spelt_like(self._like, number))
            except Problem as problem:
                answer = await self.read()
                if math.isclose(answer.value, meant, abs_tol=1e-9):
                    return answer
                answer = Answer(answer.value, str(problem))
                if math.isnan(answer.value):
                    break
            else:
                return await self._confirm(reply, meant)
        return answer

    def close(self) -> None:
        self._session.close()

    async def _confirm(self, reply: Pdu, meant: float) -> Answer:
        if reply.status:
            error = errorStatus.namedValues.getName(reply.status) or f"error {reply.status}"
            return Answer((await self.read()).value, f"the unit refused {meant:g}: {error}")
        for pause_s in (0, _SETTLING_SHARE * self._timeout_s):
            await asyncio.sleep(pause_s)
            answer = await self.read()
            if answer.fault or math.isclose(answer.value, meant, abs_tol=1e-9):
                return answer
        return Answer(answer.value, f"the unit took {meant:g}, but holds {answer.value:g}")

    async def _ask(self, tag: int, value: Value) -> Pdu:
        try:
            async with asyncio.timeout(self._timeout_s):
                return await self._session.request(tag, [(encode_oid(self._oid), value)])
        except TimeoutError:
            remedy = "a wrong community or privacy_password is met with silence too"
            raise Problem(f"no answer from {self._address}", remedy) from None


def _spelt_like(said: Value, number: float) -> Value:
    if said.tag == messages.OCTETS:
        is_whole = number.is_integer() and not re.search(rb"\d\.", said.octets)
        return Value(said.tag, (b"%d" if is_whole else b"%r") % number)
    if said.tag == messages.OPAQUE:
        head = said.octets[:3]
        return Value(said.tag, head + struct.pack(">f" if head[2] == 4 else ">d", number))
    if number < 0 and said.tag != INTEGER:
        raise Problem("the unit takes no negative number", "check scale and offset")
    return Value(said.tag, messages.first(messages.integer(int(number)))[1])
