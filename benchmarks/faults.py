"""Break three Cassandra nodes, two agents and a broker in turn, under numbered writes.

python -m benchmarks.faults

After each stage it prints the seconds until every agent took writes, one was the keeper, the rule
had caught up, and all that had been spooled was delivered. Then it compares every acknowledged
sample at every agent. A lost or repeated sample, a partial answer or a gap in the rule ends it.
"""

import logging
import tempfile
import time
from pathlib import Path

from tests.fleet import faults
from tests.fleet.fleet import Fleet


def main() -> None:
    logging.disable(logging.WARNING)  # the pushers report every failover
    began = time.monotonic()

    def report(done: str, seconds: dict[str, float], samples: int) -> None:
        recovery = "".join(f"{each:7.1f}" for each in seconds.values())
        print(f"{time.monotonic() - began:5.0f}{recovery}{samples:10,}  {done}", flush=True)

    print("   at writes keeper   rule spools  compared  after", flush=True)
    with tempfile.TemporaryDirectory() as folder, Fleet(Path(folder)) as fleet:
        manifest = faults.run(fleet, faults.FULL, report)
        samples = sum(source.acknowledged for source in fleet.sources)
        print(
            f"{samples:,} samples acknowledged, {fleet.answers_checked:,} answers checked during "
            f"the faults, {manifest.seals} seals, {manifest.epoch} keepers, "
            f"{len(manifest.parts)} parts and {len(manifest.journals)} journals left, none leaked"
        )


if __name__ == "__main__":
    main()
