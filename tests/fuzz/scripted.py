"""Devices that are read from a script of replies, with no network."""

import asyncio
import contextlib
from types import SimpleNamespace

from rackloop.collectors.devices.datagrams import Datagrams
from rackloop.collectors.packing import Packer
from rackloop.collectors.source import Target
from rackloop.collectors.sources import source_type
from rackloop.core.config import Config
from rackloop.core.series import format_series, key_labels

TARGET = Target("d1", "127.0.0.1:1", 60)


def maker(kind, target=TARGET, **keys):
    """A function that makes a new device."""
    table = {"type": kind, "hosts": target.host, **keys}
    config = Config().convert(table, source_type(kind).Config, kind)
    return lambda: source_type(kind)(config, target)


class ScriptedLink(Datagrams):
    """`answer` gives the reply to a request. Where none fits, the wait ends at once."""

    def __init__(self, address, answer):
        super().__init__(address, "the script")
        self._answer = answer

    async def _open(self):
        pass

    def tell(self, datagram):
        if self._awaited:
            with contextlib.suppress(StopIteration):
                reply = self._answer(datagram)
                self._receive(SimpleNamespace(recv=lambda size: reply[:size]))
            self._fail(TimeoutError())


def packed(reading):
    """By series, as a pusher would send it."""
    values = Packer({}).pack(reading).values()
    return {format_series(key_labels(key)): value for key, value in values.items()}


def polled(device, times=1):
    """The last of so many readings."""

    async def poll():
        try:
            for _ in range(times):
                found = packed(reading := await device.read())
                assert len(found) == len(reading.values), "a series comes twice"
            return found
        finally:
            await device.close()

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(poll())
