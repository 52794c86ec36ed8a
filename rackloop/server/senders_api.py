"""Where Prometheus's remote write and ClusterCockpit's collector send."""

import asyncio
import functools
import re

from aiohttp import web

from rackloop.collectors.wire import line_cockpit, remote_write
from rackloop.collectors.wire.line_protocol import PRECISIONS, LineOptions, LineParser
from rackloop.core.clock import Clock
from rackloop.core.errors import BadInput
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Admitted
from rackloop.server.influx_api import answer_to
from rackloop.server.ingest import Ingest
from rackloop.server.responses import Refused
from rackloop.server.small_writes import SMALL_BYTES, LineWrites, SmallWrites
from rackloop.server.uploads import Upload, Uploads, check_size
from rackloop.storage.admission import admit, admit_batch
from rackloop.storage.store import Store

_LONGEST_CLUSTER = 255  # every key of the write repeats it
_PROTO = re.compile(r';\s*proto="?([^";\s]*)', re.IGNORECASE)
_VERSIONS = {"prometheus.WriteRequest": 1, "io.prometheus.write.v2.Request": 2}


def write_routes(
    ingest: Ingest, uploads: Uploads, store: Store, clock: Clock
) -> list[web.RouteDef]:
    cockpit = _Cockpit(ingest, store, clock)
    return [
        uploads.route("/api/v1/write", _RemoteWrite(ingest, store, clock).write, snappy=True),
        uploads.route("/api/write", cockpit.write),
        uploads.route("/api/write/", cockpit.write),
    ]


class _RemoteWrite:
    def __init__(self, ingest: Ingest, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock
        self._writes = SmallWrites(ingest, self._decode)
        self._decoder = remote_write.RemoteWriteDecoder(store.catalogue.register)
        self._loaded = False

    async def write(self, request: web.Request, upload: Upload) -> web.Response:
        version = _version(request.headers.get("Content-Type", ""))
        check_size(size := remote_write.unpacked_size(upload.body))
        if not self._loaded:
            await asyncio.shield(self._loading)
            self._loaded = True
        # Version 2 numbers its symbols, and is told its own count of samples.
        may_join = version == 1 and size <= SMALL_BYTES
        try:
            receipt = await self._writes.write(upload.body, (version, upload.host), may_join)
        except Exception:
            self._decoder.descriptions.forget()
            raise
        response = answer_to(request, receipt)
        if version == 2:
            response.headers["X-Prometheus-Remote-Write-Samples-Written"] = str(receipt.stored)
            response.headers["X-Prometheus-Remote-Write-Histograms-Written"] = "0"
            response.headers["X-Prometheus-Remote-Write-Exemplars-Written"] = "0"
        return response

    @functools.cached_property
    def _loading(self) -> "asyncio.Task[None]":
        """Not at the start, which most agents would pay for in vain, nor on the ingest thread."""
        return asyncio.create_task(asyncio.to_thread(remote_write.warm_up))

    def _decode(self, bodies: list[bytes], sender: tuple[int, str]) -> Admitted:
        is_clean = False
        try:
            admitted = self._admit(bodies, *sender)
            is_clean = not admitted.receipt.refused
            return admitted
        finally:
            if len(bodies) > 1 and not is_clean:  # they will be decoded again, one by one
                self._decoder.descriptions.forget()

    def _admit(self, bodies: list[bytes], version: int, host: str) -> Admitted:
        now_ns, oldest_ns = self._clock(), self._store.oldest_ns
        samples, faultless, metadata = self._decoder.decode(
            bodies, version, host, now_ns, oldest_ns
        )
        if faultless:
            receipt = Receipt(stored=samples.size)
        else:
            samples, receipt, _ = admit(samples, self._decoder.key_of, now_ns, oldest_ns)
        if metadata is None:
            return Admitted(samples, receipt)
        _, texts, events = admit_batch(metadata, "", self._store.catalogue, now_ns, oldest_ns)
        receipt.refusals += texts.refusals
        for cause, count in texts.refused.items():
            receipt.refused[cause] = receipt.refused.get(cause, 0) + count
        return Admitted(samples, receipt, events)


def _version(content_type: str) -> int:
    named = _PROTO.search(content_type)
    if named and named[1] not in _VERSIONS:
        raise Refused(
            415, "bad_encoding", f"cannot read {named[1]!r}; send {' or '.join(_VERSIONS)}"
        )
    return _VERSIONS[named[1]] if named else 1


class _Cockpit:
    def __init__(self, ingest: Ingest, store: Store, clock: Clock) -> None:
        self._store = store
        self._parser = LineParser(store.catalogue.register)
        self._writes = LineWrites(ingest, self._parse, clock)

    async def write(self, request: web.Request, upload: Upload) -> web.Response:
        cluster = request.query.get("cluster", "")
        if len(cluster) > _LONGEST_CLUSTER:
            raise BadInput(f"cluster: over the limit of {_LONGEST_CLUSTER} characters")
        precision = request.query.get("precision") or line_cockpit.precision_of(upload.body)
        options = LineOptions(
            precision=precision, host=upload.host, rename=line_cockpit.CockpitLabels(cluster)
        )
        # The sink takes any other status for a failure, even 204.
        return answer_to(request, await self._writes.write(upload.body, options), success=200)

    def _parse(self, body: bytes, options: LineOptions, now_ns: int) -> Admitted:
        parsed = self._parser.parse(body, options, now_ns, self._store.oldest_ns)
        if not parsed.events:
            return parsed
        unit_ns = PRECISIONS[options.precision or "ns"]
        return parsed._replace(events=line_cockpit.kept_apart(parsed.events, unit_ns))
