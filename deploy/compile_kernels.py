"""Fills the kernel cache while an image is built. A CPU of another model compiles its own."""

import contextlib
import tempfile
from pathlib import Path

from rackloop.collectors.wire import remote_write
from rackloop.core.clock import system_clock
from rackloop.core.counters import Counters
from rackloop.core.garbage import collect_seldom
from rackloop.server.ingest import Ingest
from rackloop.storage import warm_up
from rackloop.storage.config import StoreConfig
from rackloop.storage.promql import engine
from rackloop.storage.store import Store

collect_seldom()
counters = Counters()
with (
    tempfile.TemporaryDirectory() as folder,
    Store.open(StoreConfig(data=Path(folder)), counters, system_clock) as store,
    contextlib.closing(Ingest(store, counters, system_clock)) as ingest,
):
    warm_up.writing()
    ingest.warm_up()
    remote_write.warm_up()
    warm_up.reading()
    engine.warm_up()
