import numpy as np
import pytest

from rackloop.core.errors import BadInput
from rackloop.core.grid import Grid, Steps
from rackloop.core.labels import LabelTable

LABELS = LabelTable.from_rows([{"host": "unused"}, {"host": "é", "gpu": "0"}, {}, {"host": "b"}])


@pytest.mark.parametrize("rows", [[], [2], [3, 1, 2]])
@pytest.mark.parametrize("size", [0, 1, 11])
def test_a_grid_comes_back_bit_for_bit(rows, size):
    random = np.random.default_rng(1)
    values = random.integers(-(2**63), 2**63, (size, len(rows))).view(np.float64).T
    present = random.random(values.shape) < 0.5
    grid = Grid(LABELS.take(np.array(rows, np.int64)), Steps(-5, 7, size), values, present)
    body = grid.encode()
    back = Grid.decode(body)
    assert back.labels.rows() == grid.labels.rows()
    assert back.steps == grid.steps
    assert back.values.tobytes() == values.tobytes()
    assert np.array_equal(back.present, present)
    assert b"unused" not in body


def test_other_bytes_are_refused():
    grid = Grid(LABELS, Steps.at(0), np.zeros((4, 1)), np.ones((4, 1), bool))
    wrong_shape = Grid(LABELS, Steps(0, 1, 2), grid.values, grid.present)
    for body in (b"", b"<html>", grid.encode()[:-3], wrong_shape.encode()):
        with pytest.raises(BadInput, match="not a grid"):
            Grid.decode(body)
