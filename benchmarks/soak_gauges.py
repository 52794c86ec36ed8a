"""What a soak watches, and whether it stayed flat."""

import ctypes
import itertools
from collections import defaultdict

import numpy as np

MB = 1e6


class _MallocInfo(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = [
        ("before", ctypes.c_size_t * 7),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    ]


def heap_megabytes():
    """In use in this process. A leak shows here before it has used up what malloc keeps free."""
    ask = ctypes.CDLL(None).mallinfo2
    ask.restype = _MallocInfo
    return ask().used / MB


class Gauges:
    def __init__(self):
        self.taken = defaultdict(list)  # by name: (when, value)

    def note(self, when, name, value):
        self.taken[name].append((when, value))

    def note_process(self, when, name, process):
        self.note(when, f"{name}: memory, MB", process.memory_info().rss / MB)
        self.note(when, f"{name}: open files", process.num_fds())
        self.note(when, f"{name}: threads", process.num_threads())

    def note_store(self, when, folder):
        def size(pattern):
            return sum(path.stat().st_size for path in folder.glob(pattern)) / MB

        self.note(when, "journal files, MB", size("journal.db*"))
        self.note(when, "store files, MB", size("store.db*"))

    def peaks(self, edges):
        """By name, the highest value from each edge to the next."""
        table = {}
        for name, taken in sorted(self.taken.items()):
            when, values = np.array(taken).T
            spans = np.searchsorted(edges, when) - 1
            table[name] = [values[spans == span].max(initial=0) for span in range(len(edges) - 1)]
        return table

    def report(self, edges, unit, unjudged=()):
        """Prints the peaks, and returns the names of those that rose from first to last."""
        spans = [f"{unit} {start:g} to {end:g}" for start, end in itertools.pairwise(edges)]
        print(f"| highest | {' | '.join(spans)} |\n|---|{'--:|' * len(spans)}")
        rising = []
        for name, peaks in self.peaks(edges).items():
            places = 1 if name.endswith("MB") else 0
            print(f"| {name} | {' | '.join(f'{peak:,.{places}f}' for peak in peaks)} |")
            if peaks[-1] > 1.1 * peaks[0] + 4 and name not in unjudged:
                rising.append(name)
        return rising
