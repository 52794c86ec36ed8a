"""Time 10 million samples on their way to and from pandas and Parquet.

python -m benchmarks.pandas_client [SHAPE | writes | parquet]...
"""

import functools
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import rackloop
from benchmarks.commands import seconds_for
from benchmarks.servers import TOKEN, Rackloop

SAMPLES = 10_000_000
RUNS = 3
END = pd.Timestamp.now("UTC").floor("h")


class Shape(NamedTuple):
    series: int
    step: pd.Timedelta
    ragged: bool = False  # each series has times of its own

    @property
    def start(self):
        return END - self.step * (SAMPLES // self.series - 1)


SHAPES = {
    "10 series": Shape(10, pd.Timedelta("50ms")),
    "10 series of 115 days": Shape(10, pd.Timedelta("10s")),
    "1,000 ragged series": Shape(1000, pd.Timedelta("5s"), ragged=True),
    "100,000 series": Shape(100_000, pd.Timedelta("10s")),
}


def make_frame(shape, samples=SAMPLES):
    """Noisy readings of two decimals, whose series are not born in the order of their labels."""
    series, step, ragged = shape
    random = np.random.default_rng(1)
    steps = samples // series
    numbers = np.arange(series).repeat(steps)
    offsets = np.tile(np.arange(steps) * step.value, series)
    if ragged:
        offsets -= random.integers(step.value // 2, size=samples)
    values = (200 + random.normal(size=(series, steps)).cumsum(axis=1)).round(2)
    hosts = [f"n{number}" for number in range(-(-series // 8))]
    return pd.DataFrame(
        {
            "time": pd.to_datetime(END.value - step.value * (steps - 1) + offsets, utc=True),
            "metric": pd.Categorical.from_codes(0 * numbers, ["gpu_power"]),
            "gpu": pd.Categorical.from_codes(numbers % 8, list("01234567")),
            "host": pd.Categorical.from_codes(numbers // 8, hosts),
            "value": values.ravel(),
        }
    )


def timed(agent, call):
    """The result, and seconds: on the clock, of the agent's CPU and of ours."""
    began = np.array([time.perf_counter(), agent.cpu_so_far(), time.process_time()])
    result = call()
    return result, np.array([time.perf_counter(), agent.cpu_so_far(), time.process_time()]) - began


def time_reads(agent, frame, shape):
    """For each call its first time, and the median of the next ones."""
    with rackloop.connect(agent.address, TOKEN) as client:
        calls = {
            "read": lambda: client.read("gpu_power")[["value"]],
            "read, wide": lambda: client.read("gpu_power", wide=True),
            "query": lambda: client.query("gpu_power", shape.start, END, shape.step),
        }
        if shape.ragged:
            del calls["read, wide"]
        for name, call in calls.items():
            times = []
            for _ in range(RUNS + 1):
                result, seconds = timed(agent, call)
                values = result.to_numpy()
                assert values.size == SAMPLES and np.isclose(values.sum(), frame.value.sum())
                times.append(seconds)
                del result, values
            yield (
                name,
                times[0][0],
                [statistics.median(each) for each in zip(*times[1:], strict=True)],
            )


def run_shape(shape, folder):
    frame = make_frame(SHAPES[shape])
    (folder / "agent.toml").write_text(f"[store]\nhead_samples = {3 * SAMPLES}")
    agent = Rackloop(folder / "agent", "--config", folder / "agent.toml")

    def report(call, first_s, seconds):
        print(f"| {shape} | {call} | " + " | ".join(f"{s:.2f}" for s in [first_s, *seconds]) + " |")

    with agent, rackloop.connect(agent.address, TOKEN) as client:
        _, seconds = timed(agent, lambda: client.write(frame))
        report("write", seconds[0], seconds)
        if END - SHAPES[shape].start < pd.Timedelta("20h"):  # older samples are sealed at once
            for name, *times in time_reads(agent, frame, SHAPES[shape]):
                report(f"{name}, from the head", *times)
            assert agent.figure("head_samples") >= SAMPLES
    with agent:
        assert agent.figure("sealed_samples") >= SAMPLES
        for name, *times in time_reads(agent, frame, SHAPES[shape]):
            report(f"{name}, after a restart", *times)


def long_frame(series, samples):
    return make_frame(Shape(series, pd.Timedelta("1s")), samples)


def wide_frame(series, samples):
    values = long_frame(series, samples).value.to_numpy().reshape(series, -1)
    times = pd.date_range(end=END, periods=samples // series, freq="1s")
    return pd.DataFrame(values.T, times, [f'gpu_power{{host="n{n}"}}' for n in range(series)])


def with_texts(frame):
    return frame.assign(text=frame.value.astype(str)).drop(columns="value")


# The frames of each load, given its number of samples, and the larger of its two sizes.
WRITES = {
    "long, 1,000 series": (lambda n: [long_frame(1000, n)], 3 * SAMPLES),
    "long, shuffled, labels as objects": (
        lambda n: [long_frame(100_000, n).sample(frac=1).astype({"host": object, "gpu": object})],
        SAMPLES,
    ),
    "long, values as objects": (lambda n: [long_frame(1000, n).astype({"value": object})], 10**6),
    "long, a series a sample": (lambda n: [long_frame(n, n)], 10**6),
    "long, texts": (lambda n: [with_texts(long_frame(1000, n))], 10**6),
    "wide, 1,000 columns": (lambda n: [wide_frame(1000, n)], 3 * SAMPLES),
    "wide, 100 rows": (lambda n: [wide_frame(n // 100, n)], SAMPLES),
    "wide, 100 rows, nullable": (lambda n: [wide_frame(n // 100, n).astype("Float64")], 10**6),
    "wide, ten samples a call": (lambda n: [wide_frame(10, 10)] * (n // 10), 10**4),
}


def time_writes(folder):
    print("\n| frames written | samples | client's CPU, ns a sample | agent's | at a tenth of the size |")  # fmt: skip # noqa: E501
    print("|---|--:|--:|--:|--:|")
    for number, (name, (frames_of, samples)) in enumerate(WRITES.items()):
        with (
            Rackloop(folder / str(number)) as agent,
            rackloop.connect(agent.address, TOKEN) as client,
        ):
            costs = []
            for size in (samples // 10, samples):
                write = functools.partial(client.write, labels={"size": size})
                frames = frames_of(size)
                stored, seconds = timed(agent, functools.partial(sum, map(write, frames)))
                assert stored == size
                costs.append([f"{each / size * 1e9:,.0f}" for each in seconds[:0:-1]])
        small, large = costs
        print(f"| {name} | {samples:,} | {' | '.join(large)} | {' and '.join(small)} |", flush=True)


def time_parquet(folder):
    print("\n| samples | export s | bytes a sample | import s | long table s | wide table s |")
    print("|--:|--:|--:|--:|--:|--:|")
    whole = make_frame(Shape(1000, pd.Timedelta("10s")))
    own, long, wide = (folder / f"{name}.parquet" for name in ("own", "long", "wide"))
    for size in (10_000, SAMPLES):
        frame = whole[:size]
        frame.to_parquet(long)
        frame.pivot(index="time", columns=["host", "gpu"], values="value").pipe(
            lambda table: table.set_axis(["_".join(title) for title in table], axis=1)
        ).to_parquet(wide)
        with Rackloop(folder / str(size)) as agent:
            long_s = seconds_for(["import", long, "--label", "gpu"], agent)
            export_s = seconds_for(["export", "gpu_power", "-o", own], agent)
            own_s, wide_s = (seconds_for(["import", path], agent) for path in (own, wide))
        figures = (export_s, own.stat().st_size / size, own_s, long_s, wide_s)
        print(f"| {size:,} | " + " | ".join(f"{figure:.2f}" for figure in figures) + " |")


def main():
    wanted = sys.argv[1:] or [*SHAPES, "writes", "parquet"]
    print("| shape | call | first s | median s | agent's CPU s | client's CPU s |")
    print("|---|---|--:|--:|--:|--:|")
    for name in wanted:
        with tempfile.TemporaryDirectory(prefix="rackloop-bench-") as folder:
            if name == "parquet":
                time_parquet(Path(folder))
            elif name == "writes":
                time_writes(Path(folder))
            else:
                run_shape(name, Path(folder))


if __name__ == "__main__":
    main()
