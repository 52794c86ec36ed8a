"""A store and its query engine as operators see them, without HTTP in between."""

import numpy as np

from rackloop.core.arrays import Ids
from rackloop.core.causes import Cause
from rackloop.core.clock import Clock, system_clock
from rackloop.core.errors import BadInput
from rackloop.core.grid import LOOKBACK_NS, Grid, Steps
from rackloop.core.keys import Keys
from rackloop.core.labels import LabelTable
from rackloop.core.limits import KEY_BYTES
from rackloop.core.numbered import SERIES_A_REQUEST
from rackloop.core.readings import Readings
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Admitted, Samples
from rackloop.core.series import NAME
from rackloop.storage.admission import admit
from rackloop.storage.promql import nodes
from rackloop.storage.promql.engine import Engine, Matrix
from rackloop.storage.promql.parse import parse
from rackloop.storage.store import Store


class Local:
    def __init__(self, store: Store, engine: Engine, clock: Clock = system_clock) -> None:
        self._store = store
        self._engine = engine
        self._clock = clock

    def grid(self, expression: str, steps: Steps, lookback_ns: int = LOOKBACK_NS) -> Grid:
        return self._engine.grid(expression, steps, lookback_ns)

    def readings(self, selector: str, start_ns: int, end_ns: int) -> Readings:
        node = parse(selector)
        if not isinstance(node, nodes.Selector) or node.shift.at is not None or end_ns <= start_ns:
            raise BadInput("readings are those of a selector without `@`, over some time")
        query = nodes.RangeSelector(node.matchers, node.shift, end_ns - start_ns)
        answer = self._engine.answer(
            self._engine.virtual.expand(query), Steps.at(end_ns), instant=True
        )
        assert isinstance(answer.value, Matrix)
        labels, (offsets, times, values) = answer.value
        return Readings(labels, offsets, times + node.shift.offset_ns, values)

    def register(self, labels: LabelTable) -> Ids:
        found = [np.empty(0, np.int32)]
        for first in range(0, labels.size, SERIES_A_REQUEST):
            some = labels.take(np.arange(first, min(first + SERIES_A_REQUEST, labels.size)))
            found.append(self._store.catalogue.register(spelt(some), final=True))
        return np.concatenate(found)

    def store(self, samples: Samples) -> Receipt:
        samples, receipt, _ = self.admit(samples)
        self._store.commit(samples)
        self._store.catch_up()
        return receipt

    def admit(self, samples: Samples) -> Admitted:
        catalogue, series = self._store.catalogue, samples.series
        if not catalogue.knows(series) or series.min(initial=0) < -max(Cause):
            raise BadInput("a sample has an id that no series has")

        def key_of(row: int) -> bytes:
            return catalogue.keys(series[row : row + 1])[0] if series[row] >= 0 else b""

        return admit(samples, key_of, self._clock(), self._store.oldest_ns)


def spelt(labels: LabelTable) -> Keys:
    """As `series_key` spells each row. A key is its labels' words, each spelt only once."""
    words, columns = [b""], []
    for label in [NAME, *sorted(labels.columns.keys() - {NAME})]:
        codes, values = labels.column(label)
        used = np.zeros(len(values), np.bool_)
        used[codes] = True
        used[0] = False
        columns.append(np.where(used, used.cumsum() + len(words) - 1, 0)[codes])
        prefix = b"" if label == NAME else b"\0%b\0" % _texts([label])[0]
        words += _texts([values[code] for code in np.flatnonzero(used).tolist()], prefix)
    vocabulary, chosen = Keys.of(words), np.stack(columns, axis=1).ravel()
    if np.diff(vocabulary.offsets)[chosen].sum() > SERIES_A_REQUEST * KEY_BYTES:
        raise BadInput(f"the names and labels of these series exceed {KEY_BYTES} bytes each")
    pieces = vocabulary.take(chosen)
    offsets = pieces.offsets[:: len(columns)].copy()
    return Keys(pieces.text, offsets, np.zeros(labels.size, np.int64))


def _texts(texts: list[str], prefix: bytes = b"") -> list[bytes]:
    """A NUL would pass for the end of a word. As another control character it is refused."""
    return [prefix + text.replace("\0", "\1").encode("utf-8", "surrogatepass") for text in texts]
