"""Compiling the store's kernels, or loading them from the cache, before anyone waits for one."""

import numpy as np

from rackloop.core.keys import Keys
from rackloop.core.samples import Samples
from rackloop.storage import directory
from rackloop.storage.block import encode_block
from rackloop.storage.block_decoding import decode_block
from rackloop.storage.head import Head
from rackloop.storage.journal import make_records
from rackloop.storage.label_index import LabelIndex
from rackloop.storage.pieces import merge
from rackloop.storage.volume_index import job_hashes

_SERIES = np.zeros(1, np.int32)
_ROWS = np.zeros(1, np.int64)
_SAMPLES = Samples.of(_SERIES, _ROWS, _ROWS)


def writing() -> None:
    keys = Keys.of([b"warm"]).take(_ROWS)
    keys.faults()
    job_hashes(keys)
    LabelIndex.empty().with_room(keys).find(keys)
    Head(1, 0).append(make_records(_SAMPLES, [], 0, (1, 0))[0].samples(), [])


def reading() -> None:
    """Sealing too, which reads the head."""
    index = LabelIndex.empty()
    index.series_with(_ROWS[:0])
    index.column(0, _SERIES[:0])
    index.keys(_SERIES[:0])
    index.labels_of(_SERIES[:0])
    index.having(_SERIES[:0], np.zeros(0, np.bool_), True)
    index.known_words(0, [""])
    directory.touching([directory.unpack(directory.pack(_ROWS[:0]))], _ROWS, 0, 0)
    directory.in_ranges(_ROWS, _SERIES)
    head = Head(1, 0)
    head.append(_SAMPLES, [])
    runs = merge([head.read(_SERIES, 0, 0)] * 2, 1)
    decode_block(encode_block(_SERIES, runs), "", _SERIES, _ROWS, 0, 0)
