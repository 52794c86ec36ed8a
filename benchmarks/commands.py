"""Time the commands that people wait for, from launch to exit.

python -m benchmarks.commands
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.loads import DATA
from benchmarks.servers import TOKEN, Rackloop

QUANAH = DATA / "ttu-hpcc/quanah_467nodes_72h_300s.csv.gz"
RULES = Path(__file__).parents[1] / "examples/quanah.toml"
SPAN = ["--since", "1587747600", "--until", "1588006800"]
RUNS = 5

COMMANDS = {
    "import of Quanah, 3.5 M samples": ["import", QUANAH, "--time", "time", "--label", "node"],
    "backfill of its three days": ["backfill", "--config", RULES, *SPAN],
    "query, one value": ["query", "sum(power_usage)", "--until", "1587900000"],
    "query, three days as a plot": ["query", "sum(power_usage)", *SPAN, "--format", "plot"],
    "export of one metric": ["export", "power_usage"],
    "sensors": ["sensors"],
    "status": ["status"],
}


def seconds_for(arguments, agent):
    environment = {**os.environ, "RACKLOOP_TOKEN": TOKEN, "RACKLOOP_URL": f"http://{agent.address}"}
    began = time.perf_counter()
    command = [sys.executable, "-m", "rackloop", *arguments]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - began


def one_run():
    with tempfile.TemporaryDirectory(prefix="rackloop-bench-") as folder:
        agent = Rackloop(Path(folder))
        with agent:
            seconds = {name: seconds_for(arguments, agent) for name, arguments in COMMANDS.items()}
        with agent:
            seconds["agent start on that store"] = agent.start_s
            seconds["first query after it"] = seconds_for(COMMANDS["query, one value"], agent)
        return seconds


def main():
    one_run()  # fills the cache of compiled kernels
    runs = [one_run() for _ in range(RUNS)]
    print("| command | seconds |\n|---|--:|")
    for name in runs[0]:
        print(f"| {name} | {statistics.median(run[name] for run in runs):.2f} |")


if __name__ == "__main__":
    main()
