"""Asking Slurm through scontrol, squeue and sacct."""

import contextlib
import logging
import os
import re
import secrets
import signal
import subprocess
from collections.abc import Sequence

from rackloop.collectors.slurm.config import SlurmConfig
from rackloop.collectors.slurm.listing import Listing, listing_of_json
from rackloop.collectors.slurm.rows import RowReader
from rackloop.collectors.slurm.states import ENDED
from rackloop.core.clock import SECOND
from rackloop.core.errors import Unavailable

log = logging.getLogger(__name__)

_SACCT_COLUMNS = (
    *("JobID", "JobIDRaw", "State", "Submit", "Start", "End", "NodeList", "AllocTRES", "ReqTRES"),
    *("TimelimitRaw", "ExitCode", "ConsumedEnergyRaw", "User", "Account", "Partition", "QOS"),
    *("Priority", "JobName", "Comment"),
)
# A user's defaults for these commands would hide jobs.
_WITHHELD = ("SQUEUE_", "SACCT_", "SCONTROL_", "SLURM_CLUSTERS", "SLURM_JSON", "RACKLOOP_")
_DATABASE_ERROR = re.compile(rb"error:.*(slurmdbd|database)")


class Commands:
    """Every failure is an Unavailable that says what the command said."""

    def __init__(self, config: SlurmConfig) -> None:
        self._config = config
        self._env = {
            name: text for name, text in os.environ.items() if not name.startswith(_WITHHELD)
        }
        # The latter keeps a long list of waiting tasks whole.
        self._env |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
        if config.conf:
            self._env["SLURM_CONF"] = str(config.conf)

    def settings(self) -> dict[str, str]:
        shown = self.run("scontrol", "show", "config").decode(errors="replace")
        settings = dict(re.findall(r"^(\w+) += (.*?) *$", shown, re.MULTILINE))
        if "ClusterName" not in settings:
            raise Unavailable("`scontrol show config` gave no ClusterName")
        return settings

    def describe(self) -> tuple[str, bool]:
        """The cluster's name, and whether it has accounting."""
        settings = self.settings()
        is_slurm = not os.getuid() or settings.get("SlurmUser", "").endswith(f"({os.getuid()})")
        if "jobs" in settings.get("PrivateData", "") and not is_slurm:
            log.warning("PrivateData hides others' jobs from this user, unless it is an Operator")
        return settings["ClusterName"], "slurmdbd" in settings.get("AccountingStorageType", "")

    def queue(self) -> Listing:
        answer = self.run("squeue", "--json", "--all", "--local", "--states=all")
        return listing_of_json(answer, "squeue")

    def history(self, since_s: int, until_s: int) -> Listing:
        """As text, which costs far less than JSON, and has exit codes in every version."""
        mark = _new_mark()
        answer = self.run(
            *("sacct", "--local", "--allusers", "--allocations", "--duplicates", "--noconvert"),
            *(f"--starttime=uts{since_s}", f"--endtime=uts{until_s}"),
            f"--state={','.join(ENDED.values())}",
            *("--noheader", "--parsable", f"--delimiter={mark}"),
            f"--format={','.join(_SACCT_COLUMNS)}",
        )
        listing, reader = Listing(), RowReader(_SACCT_COLUMNS, {}, None)
        for row in _rows(answer, mark, len(_SACCT_COLUMNS), "sacct"):
            listing.add(reader.job_of, row)
        return listing

    def job_fields(self, raw_id: str, fields: Sequence[str]) -> dict[str, str]:
        """What `squeue --Format` shows of one job; JobID comes first. 22.05's JSON lists all."""
        for row in self.queue_rows(fields, "--states=all", f"--jobs={raw_id}"):
            if row[0] == raw_id:  # and not another task of its array
                return dict(zip(fields, row, strict=True))
        raise Unavailable(f"squeue does not know the job {raw_id}")

    def queue_rows(self, fields: Sequence[str], *filters: str) -> list[list[str]]:
        """What `squeue --Format` shows. The first field must be one that users cannot write."""
        mark = _new_mark()
        spec = ",".join(f"{field}:0{mark}" for field in fields)
        options = ("--all", "--local", "--noheader", "--noconvert", *filters, f"--Format={spec}")
        return _rows(self.run("squeue", *options), mark, len(fields), "squeue")

    def resize_time(self, raw_id: str) -> str:
        """squeue shows that a job was resized, but garbles when."""
        shown = self.run("scontrol", "show", "job", raw_id).decode(errors="replace")
        found = re.search(r"^ +ResizeTime=(\d+)", shown, re.MULTILINE)
        return found[1] if found else ""

    def run(self, name: str, *arguments: str) -> bytes:
        timeout_s = self._config.timeout / SECOND
        try:
            process = subprocess.Popen(
                [self._config.bin / name if self._config.bin else name, *arguments],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=0,  # so that a site's wrapper dies with all that it started
            )
        except OSError as error:
            raise Unavailable(
                f"cannot run {error.filename or name}: {error.strerror}; "
                "in [slurm], name the commands' folder as bin, or slurmrestd as url"
            ) from None
        with process:
            try:
                output, complaint = process.communicate(timeout=timeout_s)
            except subprocess.TimeoutExpired:
                raise Unavailable(f"{name} gave no answer in {timeout_s:g} s") from None
            finally:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        # A site's wrapper may hide the status, and a failed query must not pass for an empty one.
        if process.returncode or _DATABASE_ERROR.search(complaint):
            said = "; ".join((complaint or output)[-400:].decode(errors="replace").splitlines())
            raise Unavailable(f"{name} failed: {said or f'status {process.returncode}'}")
        return output


def _new_mark() -> str:
    """To end each cell with. Slurm quotes nothing, so a job's name could imitate a known one."""
    return f"_{secrets.token_hex(4)}_"


def _rows(answer: bytes, mark: str, width: int, command: str) -> list[list[str]]:
    *cells, rest = answer.decode(errors="replace").split(mark)
    if len(cells) % width or rest.strip():
        raise Unavailable(f"the answer of {command} broke off, or is not the table asked for")
    rows = [cells[first : first + width] for first in range(0, len(cells), width)]
    for row in rows:
        row[0] = row[0].rpartition("\n")[2]
    return rows
