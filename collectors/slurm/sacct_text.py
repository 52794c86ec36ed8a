"""Splitting sacct's output into rows. It quotes nothing, and a job's name may hold anything."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rackloop.collectors.slurm.columns import plain
from rackloop.collectors.slurm.states import ACTIVE, ENDED, WAITING, WINDING_UP

Row = tuple[int, list[str] | None]  # its first line, and None if it does not fit the header
# By column, the rows that may have got there: a bit for each line on which one began.
_Begun = dict[int, int]

RULE = re.compile(r"-+( -+)+ *")  # below the titles of fixed-width output

_MOST_LINES = 200  # of one row
_MOST_BARS = 200
_FREE_TEXT = re.compile(
    r"(job)?name|\w*comment|submitline|workdir|constraints|extra|container|wckey|licenses"
    r"|std(in|out|err)"
)
_STATE = rf" *+(?i:(?:{'|'.join(ENDED | WAITING | ACTIVE | WINDING_UP)}|REVOKED)(?: by \w+)?)? *"
# Loose, since they only have to tell where the free text between them ends. Each must match a
# cell in one way only, or a line that does not fit is tried in every combination.
_SHAPES = {
    "jobid|jobidraw": r" *\d[^|\n]*",
    "submit|eligible|start|end": r"(?:[^|\n\d]*+\d){3}[^|\n]*+| *+([UuNn][A-Za-z/]*|0)? *",
    r"elapsed\w*|\w*cpus|nnodes|ntasks|exitcode|priority|cputime\w*": r"[-+\d:., K]*",
    "state": _STATE,
    "": " *",  # after the bar that ends each line of `sacct -p`
}
_ANY_CELL = r"[^|\n]*"


class BarSplitter:
    """For `sacct -p` and `-P`. Bars and line ends beyond the header's belong to free text."""

    def __init__(self, titles: Sequence[str]) -> None:
        self._free = [bool(_FREE_TEXT.fullmatch(plain(title))) for title in titles]
        shapes = [
            next((shape for name, shape in _SHAPES.items() if re.fullmatch(name, title)), _ANY_CELL)
            for title in map(plain, titles)
        ]
        self._shapes = list(map(re.compile, shapes))
        # Other schedulers have other states, which must do where a line has no bar too many.
        self._whole = re.compile(
            r"\|".join(_ANY_CELL if shape == _STATE else f"(?:{shape})" for shape in shapes)
        )
        self._header = "|".join(titles)

    def rows(self, lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
        last: Row | None = None  # held back, since its last cell may go on
        unfinished: list[tuple[int, str]] = []
        begun: _Begun = {}
        for number, line in lines:
            if line == self._header or (line and not unfinished and not line.strip("| ")):
                continue
            if not unfinished and self._whole.fullmatch(line):
                if last:
                    yield last
                last = number, line.split("|")
                continue
            begun = self._follow(begun, line, len(unfinished))
            unfinished.append((number, line))
            begin, row = self._finish(unfinished, begun.get(len(self._free) - 1, 0))
            if row or len(unfinished) >= _MOST_LINES:
                yield from self._with_strays(last, unfinished[:begin])
                last, unfinished, begun = row, [], {}
        yield from self._with_strays(last, unfinished)

    def _takes(self, column: int, piece: str) -> bool:
        return self._free[column] or bool(self._shapes[column].fullmatch(piece))

    def _follow(self, before: _Begun, line: str, place: int) -> _Begun:
        """All possible rows at once, so that no line is read again for each that follows it."""
        if line.count("|") >= len(self._free) + _MOST_BARS:
            return {}
        first, *others = line.split("|")
        begun = defaultdict(int, {at: rows for at, rows in before.items() if self._free[at]})
        if self._takes(0, first):
            begun[0] |= 1 << place
        for piece in others:
            before, begun = begun, defaultdict(int)
            for column, rows in before.items():
                if self._free[column]:
                    begun[column] |= rows
                if column + 1 < len(self._free) and self._takes(column + 1, piece):
                    begun[column + 1] |= rows
        return begun

    def _finish(self, lines: list[tuple[int, str]], complete: int) -> tuple[int, Row | None]:
        """The row that the last line completes, if any, and how many lines precede it."""
        found, bars = None, 0
        for begin in reversed(range(len(lines)) if complete else ()):
            bars += lines[begin][1].count("|")
            if bars >= len(self._free) + _MOST_BARS:
                break
            if complete >> begin & 1:
                found = begin
                # If rows begin with a known shape, a cut-off one must not swallow the next.
                if not self._free[0]:
                    break
        if found is None:
            return len(lines), None
        pieces = "\n".join(line for _, line in lines[found:]).split("|")
        return found, (lines[found][0], self._cells(pieces))

    def _cells(self, pieces: list[str]) -> list[str]:
        """With the fewest empty ones. Of free cells side by side, the last gets the bars."""
        surplus = len(pieces) - len(self._free)
        # For a column, by the surplus bars before it: the empty cells from there on, and the
        # surplus bars before the next column.
        later = [(math.inf, 0)] * surplus + [(0, 0)]
        choices = []
        for column in reversed(range(len(self._free))):
            own, with_bars = [], (math.inf, 0)
            for bars in reversed(range(surplus + 1)):
                piece, empty = pieces[column + bars], later[bars][0]
                alone = empty + (not piece) if self._takes(column, piece) else math.inf
                own.append(min((alone, bars), with_bars))
                if self._free[column]:
                    with_bars = min((empty, bars), with_bars)
            choices.append(later := own[::-1])
        cells, bars = [], 0
        for column, choice in enumerate(reversed(choices)):
            first, bars = column + bars, choice[bars][1]
            cells.append("|".join(pieces[first : column + bars + 1]))
        return cells

    def _with_strays(self, last: Row | None, strays: list[tuple[int, str]]) -> Iterator[Row]:
        """Lines that fit no row are the end of the last one's last cell, or faulty rows."""
        faulty: list[Row] = []
        for number, line in strays:
            pieces = line.split("|")
            if len(pieces) == len(self._free):
                faulty.append((number, pieces))  # for a message about the cell at fault
            elif last and last[1] and self._free[-1] and not faulty and not self._opens(pieces):
                last[1][-1] += f"\n{line}"
            elif line.strip("| "):
                faulty.append((number, None))
        yield from [last, *faulty] if last else faulty

    def _opens(self, pieces: list[str]) -> bool:
        return len(pieces) > 1 and bool(self._shapes[0].fullmatch(pieces[0]))


class WidthSplitter:
    """For sacct's default output, whose columns are as wide as the dashes below their titles."""

    def __init__(self, header: str, rule: str) -> None:
        self._spans = [dashes.span() for dashes in re.finditer("-+", rule)]
        self._not_rows = {"", header.strip(), rule.strip()}
        self.titles = [header[begin:end].strip() for begin, end in self._spans]

    def rows(self, lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
        for number, line in lines:
            if line.strip() in self._not_rows:
                continue
            raw = line.encode()  # sacct pads by bytes
            if any(raw[end : end + 1].strip() for _, end in self._spans):
                yield number, None
            else:
                cells = (raw[begin:end].decode(errors="replace") for begin, end in self._spans)
                yield number, list(cells)

    def is_cut(self, position: int, cell: str) -> bool:
        begin, end = self._spans[position]
        return cell.endswith("+") and len(cell.encode()) >= end - begin
