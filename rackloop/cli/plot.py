"""Series drawn in the terminal."""

import math
import os
import shutil
import sys
from datetime import UTC, datetime

import plotext

from rackloop.cli.results import by_labels, short_names
from rackloop.cli.terminal import note, printable
from rackloop.client.prometheus import Series
from rackloop.core.clock import DAY, HOUR, SECOND

_COLOURS = ("blue+", "red+", "green+", "orange+", "magenta+", "cyan+", "blue", "red")
_SYMBOLS = "*+ox#@%="  # in place of colours
_HEIGHT = 20
_TICK_WIDTH = 18
_MOST_LEVELS = 6


def print_plot(series: list[Series], step_ns: int) -> None:
    """A line breaks where its series has no finite value."""
    if len(series) > len(_COLOURS):
        note(f"Showing {len(_COLOURS)} of {len(series)} series; narrow them with sum or topk.")
    series = by_labels(series)[: len(_COLOURS)]
    title, names = short_names(series)
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    width = shutil.get_terminal_size().columns
    first_ns = min(each.points[0][0] for each in series)
    last_step = (max(each.points[-1][0] for each in series) - first_ns) // step_ns

    plotext.terminal.limit(False, False)
    figure = plotext.figure
    figure.clear()
    figure.plot_size(width, _HEIGHT)
    figure.theme("simple")
    legend = []
    drawn: list[float] = []
    for each, name, colour, symbol in zip(series, names, _COLOURS, _SYMBOLS, strict=False):
        values = {(time_ns - first_ns) // step_ns: float(text) for time_ns, text in each.points}
        values = {step: value for step, value in values.items() if math.isfinite(value)}
        if not values:
            note(f"{name if len(series) > 1 else 'The result'} has no finite value.")
            continue
        pixel = plotext.pixel(foreground=colour)
        marker = plotext.marker("braille" if coloured or len(series) == 1 else symbol, pixel=pixel)
        line = figure.signal(list(values), list(values.values()), marker=marker).lines()
        for index, step in enumerate(values):
            if step - 1 not in values:
                line.line(index, False)
        figure.draw(line)
        drawn += values.values()
        key = plotext.colorize("━━", pixel=pixel).string() if coloured else symbol
        legend.append(f"{key} {printable(name)}")
    if not legend:
        return

    count = max(1, width // _TICK_WIDTH - 1)
    ticks = sorted({last_step * tick // count for tick in range(count + 1)})
    labels = [_tick_label(first_ns + tick * step_ns, last_step * step_ns) for tick in ticks]
    figure.ruler("x").ticks(ticks, labels)
    if levels := _round_levels(min(drawn), max(drawn)):
        figure.ruler("y").ticks(levels, [f"{level:,.12g}" for level in levels])
    print(printable(f"{title}  (times in UTC)".strip()))
    print(figure.build().string(colorless=not coloured).rstrip())
    if len(series) > 1:
        print("\n".join(legend))


def _round_levels(low: float, high: float) -> list[float]:
    """A few multiples of 1, 2 or 5 times a power of ten. plotext's own show only two digits."""
    if not 1e-300 < high - low < 1e300:
        return [low] if low == high else []
    power = 10.0 ** math.floor(math.log10((high - low) / _MOST_LEVELS))
    gap = next(power * n for n in (1, 2, 5, 10, 20) if (high - low) / (power * n) <= _MOST_LEVELS)
    return [n * gap for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


def _tick_label(time_ns: int, length_ns: int) -> str:
    pattern = "%H:%M:%S" if length_ns < HOUR else "%b %d %H:%M" if length_ns < 30 * DAY else "%F"
    return datetime.fromtimestamp(time_ns // SECOND, UTC).strftime(pattern)
