"""The files that people hand in."""

import contextlib
import io
import os
import re
import tomllib
from unittest import mock

from rackloop.analytics.rule_files import read_rules
from rackloop.cli import influx_dump
from rackloop.collectors.probes import open_probes
from rackloop.collectors.slurm.files import read_jobs
from rackloop.collectors.slurm.import_options import ImportOptions
from rackloop.collectors.tables.options import TableOptions
from rackloop.collectors.tables.reader import TableReader
from rackloop.collectors.tables.staging import StagedTable
from rackloop.core.config import Config
from rackloop.server.settings import Settings
from tests.fuzz.harness import Target
from tests.fuzz.messages import as_json
from tests.test_docs import CHECKOUT, SAMPLES

T = 1_790_000_000


def fuzz_tables(_folder):
    def read(content):
        text = io.StringIO(content.decode(errors="replace"), newline="")
        reader = TableReader.of_text(text, TableOptions(), None)
        table = StagedTable(reader, io.BytesIO())
        for rows in reader:
            table.add(rows)
        if table.piece_count:
            table.refuse_overwrites()
            for piece in table.pieces():
                piece.batch.encode()
            reader.notes()

    seeds = [
        b'time,node,temp,power\n2024-03-14 10:00:00,n1,45.5,1250\n2024-03-14T10:05:00,"n 2",-3,\n',
        b"Report\r\n\r\nDate;Time;x\r\n14.03.2024;10:00;1.250,5\r\n15.03.2024;10:05;7,25\r\n",
        b"timestamp\tmetric\thost\tvalue\n1700000000\tm\tn1\t1e3\n1700000010.5\tm\tn1\tNaN\n",
    ]
    yield Target(read, seeds)


def fuzz_influx_dumps(_folder):
    def read(content):
        kept = b"".join(lines.read() for _, lines in influx_dump.sections(io.BytesIO(content)))
        assert kept.replace(b"#CREATE", b"CREATE") == content.replace(b"#CREATE", b"CREATE")

    dump = b'# DDL\nCREATE DATABASE "d" WITH NAME week\n# DML\n# CONTEXT-DATABASE:d\n'
    yield Target(read, [dump + b"# CONTEXT-RETENTION-POLICY:week\nm value=1 1\n"], ())


def _read_jobs(content):
    for listing in read_jobs(
        io.BytesIO(content), ImportOptions(timezone="Europe/Rome", running=True)
    ):
        assert all(job.id for job in listing.jobs)


def fuzz_job_tables(_folder):
    seeds = [
        b"JobID|JobName|Start|End|Elapsed|Timelimit|NodeList|AllocTRES|State|ExitCode|ReqMem\n"
        b"7_1|a|2026-03-14T09:30:00|Unknown|1-02:03:04|2:00:00|n[1-2]|cpu=8,gres/gpu=2,mem=4G|"
        b"CANCELLED by 5|0:9|4Gn\n7_1.batch|b|None|None|00:01||n1|cpu=4|FAILED|1:0|\n",
        b'job_id,user,start_time,end_time,nodes,cpus,energy\n7,a,%d,%d,"n[01,03]",4,1.5K\n'
        % (T, T),
        b"JobID        Start               NodeList\n------------ ------------------- --------\n"
        b"8            2026-03-14T09:30:00 n1      \n",
    ]
    yield Target(_read_jobs, seeds)


def fuzz_job_json(_folder):
    def number(value):
        return {"set": True, "infinite": False, "number": value}

    both = {"job_id": 7, "name": "a", "nodes": "n[1-2]", "partition": "p", "cluster": "c"}
    queued = {"job_state": ["RUNNING"], "start_time": number(T), "time_limit": number(60)}
    queued |= {"tres_alloc_str": "cpu=8,mem=4G", "array_job_id": number(6), "array_task_id": 1}
    accounted = {
        "state": {"current": ["COMPLETED"]},
        "time": {"submission": T, "start": T, "end": T + 9, "limit": number(60)},
        "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 2}]},
        "exit_code": {"return_code": number(1)},
    }
    seeds = [{"jobs": [both | queued]}, {"jobs": [both | accounted]}]
    yield Target(_read_jobs, seeds, encode=as_json)


def fuzz_rule_files(folder):
    def read(content):
        (path := folder / "rules.yml").write_bytes(content)
        return list(read_rules(path, "1m"))

    paths = sorted(CHECKOUT.glob("tests/analytics/rule_files/*.yml"))
    yield Target(read, [path.read_bytes() for path in paths])


def fuzz_config(folder):
    """The manual's samples. Loading one opens no connection."""

    def read(tables):
        with mock.patch.object(tomllib, "loads", lambda text: loads(text) if text else tables):
            settings = Settings.load(path, mqtt="mqtt://broker")
            open_probes(settings.pusher, Config.load(path))

    (path := folder / "rackloop.toml").touch()
    loads = tomllib.loads
    texts = [re.sub(r'{ (file|env) = ".*?" }', '{ env = "SECRET" }', it) for it in SAMPLES.values()]
    texts = [
        re.sub(r'(secret|key) = { env = "\w+" }', r'\1 = { env = "LONG" }', it) for it in texts
    ]
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.dict(os.environ, SECRET="x" * 16, LONG="ab" * 32))
        for name in ("socket.connect", "socket.sendto", "socket.bind", "getaddrinfo"):
            patches.enter_context(mock.patch(f"socket.{name}", side_effect=AssertionError))
        yield Target(read, list(map(loads, texts)))
