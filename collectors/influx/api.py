"""InfluxQL's /query and line protocol's /write, which InfluxDB 1, 2 and 3 all serve."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import msgspec
import urllib3
from influxdb_client.client.influxdb_client import InfluxDBClient
from influxdb_client.rest import ApiException

from rackloop.collectors.influx.bucket import Bucket
from rackloop.core.errors import RackloopError, Unavailable

_CONNECT_MS = 10_000
_READ_BYTES = 1 << 16
_QUOTED_CHARACTERS = 300
_IN_NUMBERS = bytes(set(range(256)) - set(b'[],"{'))


class InfluxError(RackloopError):
    """InfluxDB answered with a failure. `text` is all that it said."""

    def __init__(self, url: str, status: int, text: str) -> None:
        gist = " ".join(text[:_QUOTED_CHARACTERS].split())
        super().__init__(f"{url} answered {status}: {gist}" if gist else f"{url} answered {status}")
        self.status = status
        self.text = text


class Chunk(msgspec.Struct):
    """Some rows of one series."""

    name: str = ""
    tags: dict[str, str] | None = None
    columns: list[str] = []
    values: msgspec.Raw = msgspec.Raw(b"[]")  # left as JSON, which keeps each number's digits
    partial: bool = False

    def rows(self) -> list[list[Any]]:
        try:
            return msgspec.json.decode(self.values, type=list[list[Any]])
        except (ValueError, RecursionError):
            raise _malformed() from None

    def texts(self) -> list[list[Any]]:
        """Rows of a time and strings."""
        rows = self.rows()
        for row in rows:
            is_whole = len(row) == len(self.columns) and type(row[0]) is int
            if not (is_whole and all(isinstance(cell, str | None) for cell in row[1:])):
                raise _malformed()
        return rows

    def cells(self) -> list[bytes]:
        """Of rows that hold no strings, one after another and as they are spelt."""
        values, row = bytes(self.values), b"[%b]" % (b"," * (len(self.columns) - 1))
        # One cell too few would shift all later ones into other columns.
        shape = values.translate(None, _IN_NUMBERS)
        if shape != b"[%b]" % b",".join([row] * (shape.count(b"[") - 1)):
            raise _malformed()
        table = values.translate(None, b"[] ")
        return table.split(b",") if table else []


def _malformed() -> RackloopError:
    return RackloopError("InfluxDB gave rows that do not fit their columns")


class _Result(msgspec.Struct):
    series: list[Chunk] = []
    partial: bool = False
    error: str = ""


class _Answer(msgspec.Struct):
    results: list[_Result] = []
    error: str = ""


_ANSWER = msgspec.json.Decoder(_Answer)


class Influx:
    """For one thread at a time. It follows no proxy or redirect, and repeats no request."""

    def __init__(self, bucket: Bucket, timeout_s: int) -> None:
        self.bucket = bucket
        self._client = InfluxDBClient(
            bucket.url, timeout=(_CONNECT_MS, 1000 * timeout_s), ssl_context=bucket.tls()
        )
        self._database = {"db": bucket.database} | ({"rp": bucket.policy} if bucket.policy else {})

    def close(self) -> None:
        self._client.close()

    def write(self, lines: bytes) -> None:
        path, params = "/write", self._database
        if self.bucket.org:
            path, params = "/api/v2/write", {"org": self.bucket.org, "bucket": self.bucket.name}
        with self._exchange("POST", path, params, lines) as response:
            if response.status != 204:  # such as a proxy's page for signing in
                raise InfluxError(self.bucket.url, response.status, "is that InfluxDB's address?")
            response.read()

    def query(self, statement: str, chunk_rows: int = 10_000) -> Iterator[Chunk]:
        """The whole answer as it arrives, or an error. max-row-limit does not apply to chunks."""
        params = {"q": statement, "epoch": "ns", "chunked": "true", "chunk_size": str(chunk_rows)}
        unfinished = False
        with self._exchange("GET", "/query", self._database | params) as response:
            response.auto_close = False  # as io's wrappers need
            for line in io.BufferedReader(response, _READ_BYTES):
                for result in self._results(line):
                    yield from result.series
                    unfinished = result.partial or any(each.partial for each in result.series[-1:])
        if unfinished:
            raise Unavailable(f"{self.bucket.url} gave only a part of its answer")

    def _results(self, line: bytes) -> list[_Result]:
        try:
            answer = _ANSWER.decode(line)
        except (ValueError, RecursionError):
            raise Unavailable(
                f"the answer from {self.bucket.url} is cut short, or is not InfluxDB's"
            ) from None
        if error := answer.error or "".join(result.error for result in answer.results):
            raise RackloopError(f"InfluxDB says: {error[:_QUOTED_CHARACTERS]}")
        return answer.results

    @contextlib.contextmanager
    def _exchange(
        self, method: str, path: str, params: dict[str, str], body: bytes | None = None
    ) -> Iterator[Any]:
        url = self.bucket.url
        headers = {"Accept": "application/json", "Content-Type": "text/plain; charset=utf-8"}
        try:
            response = self._client.api_client.call_api(
                path,
                method,
                query_params=list(params.items()),
                header_params=headers | self.bucket.headers(),
                body=body,
                _preload_content=False,
                _return_http_data_only=True,
            )
            with contextlib.closing(response):
                yield response
        except ApiException as error:
            if not error.status:
                raise Unavailable(f"no TLS with {url}: {error.reason.splitlines()[-1]}") from None
            said = self.bucket.hidden(_explanation(error.body))
            raise InfluxError(url, error.status, said) from None
        except urllib3.exceptions.HTTPError as error:
            cause = self.bucket.hidden(_cause(error))
            raise Unavailable(f"no complete answer from {url}: {cause}") from None


def _explanation(body: bytes) -> str:
    try:
        answer = msgspec.json.decode(body, type=dict[str, Any])
    except (ValueError, RecursionError):
        return body.decode(errors="replace")
    return " ".join(str(answer[key]) for key in ("error", "message", "data") if answer.get(key))


def _cause(error: BaseException) -> str:
    """urllib3's own messages hold an object's address, so that no two would be alike."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
