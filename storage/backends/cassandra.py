"""The shared backend: a Cassandra keyspace that several agents use at once."""

from collections.abc import Iterator, Sequence

from cassandra import ConsistencyLevel, Unauthorized

from rackloop.core.errors import BadInput
from rackloop.storage.backends.cassandra_listing import Listing
from rackloop.storage.backends.cassandra_registers import Registers
from rackloop.storage.backends.cassandra_rows import NumberedRows
from rackloop.storage.backends.cassandra_schema import prepare_keyspace
from rackloop.storage.backends.cassandra_session import Session
from rackloop.storage.backends.cassandra_sync import UnsyncedChunks, find_sync_lag_s
from rackloop.storage.config import CassandraConfig


class CassandraBackend:
    shared = True

    def __init__(self, url: str, config: CassandraConfig) -> None:
        self._session = session = Session(url, config)
        try:
            widths = prepare_keyspace(session, config.replication)
            self._chunks, self._records, self._blobs = (
                NumberedRows(session, table, widths[table])
                for table in ("catalogue", "journals", "blobs")
            )
            self._sync_lag_s = find_sync_lag_s(session)
            self._unsynced = UnsyncedChunks(self._sync_lag_s, self._read_chunk, self._claim_chunk)
            self._registers = Registers(session)
            self._journals = Listing(self._registers, "the list of journals", self._records)
            self._parts = Listing(self._registers, "the list of parts", self._blobs)
            self._append_chunk = session.prepare(
                "INSERT INTO {keyspace}.catalogue (owner, bucket, number, bytes, mark) "
                "VALUES (?, ?, ?, ?, ?) IF NOT EXISTS"
            )
            self._chunk_mark = session.prepare(
                "SELECT mark FROM {keyspace}.catalogue WHERE owner=? AND bucket=? AND number=?",
                ConsistencyLevel.LOCAL_SERIAL,
            )
        except BaseException as error:
            session.close()
            if isinstance(error.__cause__, Unauthorized):
                raise BadInput(str(error)) from error
            raise

    def append_catalogue(self, log: int, position: int, chunk: bytes) -> bool:
        if is_ours := self._claim_chunk(log, position, chunk):
            self._unsynced.keep(log, position, chunk)
        return is_ours

    def _read_chunk(self, log: int, position: int) -> bytes | None:
        return next(self._chunks.read([(log, position)]))

    def _claim_chunk(self, log: int, position: int, chunk: bytes) -> bool:
        key = log, self._chunks.bucket(position), position
        return self._session.claim(
            lambda mark: self._append_chunk.bind((*key, chunk, mark)),
            winner=lambda: self._session.run(self._chunk_mark, *key)[0][0],
        )

    def read_catalogue(self, log: int, position: int) -> Iterator[bytes]:
        for number, chunk in enumerate(self._chunks.read_from(log, position), position):
            if position:  # news of another agent, which a power cut may take along with the chunk
                self._unsynced.keep(log, number, chunk)
            yield chunk

    def append_journal(self, journal: int, sequence: int, records: Sequence[bytes]) -> None:
        self._unsynced.confirm()
        self._journals.write(journal, sequence, records)

    def read_journal(self, journal: int, sequence: int) -> Iterator[bytes]:
        return self._records.read_from(journal, sequence)

    def trim_journal(self, journal: int, sequence: int) -> None:
        self._journals.free(journal, below=sequence)
        # Should a replica miss this, it gets the delete of the whole bucket later.
        self._records.delete_start_of_bucket(journal, below=sequence)

    def list_journals(self) -> list[int]:
        return self._journals.owners()

    def drop_journal(self, journal: int) -> None:
        self._journals.free(journal)

    def put_blobs(self, part: int, number: int, blobs: Sequence[bytes]) -> None:
        self._parts.write(part, number, blobs)

    def get_blobs(self, part: int, numbers: Sequence[int]) -> list[bytes | None]:
        return list(self.stream_blobs([(part, int(number)) for number in numbers]))

    def stream_blobs(self, wanted: Sequence[tuple[int, int]]) -> Iterator[bytes | None]:
        return self._blobs.read(wanted)

    def list_parts(self) -> list[int]:
        return self._parts.owners()

    def drop_part(self, part: int) -> None:
        self._parts.free(part)

    def register_version(self, name: str) -> int:
        self._unsynced.confirm()  # here, since even an idle agent asks twice a second
        return self._registers.version(name)

    def read_register(self, name: str) -> tuple[int, bytes]:
        return self._registers.read(name)

    def swap_register(self, name: str, version: int, value: bytes) -> bool:
        return self._registers.swap(name, version, value)

    def sync_lag_s(self) -> float:
        return self._sync_lag_s

    def disk_bytes(self) -> None:
        return None

    def close(self) -> None:
        self._session.close()
