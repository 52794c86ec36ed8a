"""The table of all cells, and the gaps in it. Results are costs by cell, backend and size."""

import numpy as np

BACKENDS = ("SQLite", "Cassandra")
_ROWS = {"Agent": 12, "Command": 12, "HTTP": 8, "MQTT": 5, "Python": 8, "Ticks": 8, "Page": 4}
_RANKED = 8
_NOISE_S = 0.02  # added to both sides of a ratio, so that it says something of quick cells too


def _ms(seconds):
    if np.isnan(seconds):
        return "-"
    return f"{1000 * seconds:,.0f}" if seconds >= 0.00995 else f"{1000 * seconds:.1f}"


def table(results, peaks, whole):
    """For each interface, the cells that take most CPU time, and the rest in two rows."""
    places = list(peaks)
    largest = [place for place in places if place[1] == places[-1][1]]
    columns = [(place, "wall") for place in places] + [(place, "cpu") for place in largest]
    columns += [(place, "node") for place in largest if place[0] == "Cassandra"]
    titles = {"wall": "{}, {}", "cpu": "CPU: {}, {}", "node": "its node's"}
    yield f"| ms | {' | '.join(titles[what].format(*place) for place, what in columns)} |"
    yield "|---" + "|--:" * len(columns) + "|"
    for interface, most in _ROWS.items():
        own = {name: costs for (kind, name), costs in results.items() if kind == interface}
        rows = {
            name: [getattr(costs.get(place), what, np.nan) for place, what in columns]
            for name, costs in own.items()
        }
        names = sorted(own, key=lambda name: -max(cost.cpu for cost in own[name].values()))
        shown = names if whole or len(names) <= most + 2 else names[:most]
        lines = [(name, rows[name]) for name in shown]
        if rest := [rows[name] for name in names[len(shown) :]]:
            known = np.ma.masked_invalid(rest)
            lines.append((f"the other {len(rest)}: median", np.ma.median(known, 0).filled(np.nan)))
            lines.append(("and the most", known.max(0).filled(np.nan)))
        if lines:
            yield f"| **{interface}** |" + " |" * len(columns)
        for name, figures in lines:
            yield f"| {name} | {' | '.join(map(_ms, figures))} |"
    megabytes = [f"{peak / 1e6:.0f}" for peak in peaks.values()]
    yield f"| **The agent's peak, MB** | {' | '.join(megabytes)} |" + " |" * (len(largest) + 1)


def gaps(results):
    """By CPU time, Cassandra's included, which a busy machine disturbs least."""

    def total(cost):
        return cost.cpu + cost.node

    growth, backends, slowest, first = [], [], [], []
    for (interface, name), costs in results.items():
        title = f"{interface}: {name}"
        for (backend, size), cost in costs.items():
            place = f"{title} ({backend}, {size})"
            slowest.append((total(cost), f"{place}: {_ms(total(cost))} ms", title))
            if size == "10x" and (usual := costs.get((backend, "usual"))):
                ratio = (total(cost) + _NOISE_S) / (total(usual) + _NOISE_S / 10)
                text = f"{_ms(total(usual))} to {_ms(total(cost))} ms"
                if total(cost) > _NOISE_S:
                    growth.append((ratio, f"{title} ({backend}): {text}", title))
            if backend == "Cassandra" and (local := costs.get(("SQLite", size))):
                ratio = (total(cost) + _NOISE_S) / (total(local) + _NOISE_S)
                text = f"{_ms(total(cost))} ms against {_ms(total(local))}"
                backends.append((ratio, f"{title} ({size}): {text}", title))
            text = f"{_ms(cost.first)} ms, and then {_ms(cost.cpu)}"
            if cost.first > cost.cpu:
                first.append((cost.first - cost.cpu, f"{place}: {text}", title))
    for heading, ranked in [
        ("Most growth from the usual size to ten times that", growth),
        ("Most cost on Cassandra, against SQLite", backends),
        ("Most CPU time", slowest),
        ("Most added by a first call", first),
    ]:
        worst = {}
        for _, text, title in sorted(ranked, reverse=True):
            worst.setdefault(title, text)
        if worst:
            yield f"\n{heading}:\n"
        for rank, text in enumerate([*worst.values()][:_RANKED], 1):
            yield f"{rank}. {text}"
