"""A fitted estimator with all that its use needs, and its bytes. Nothing here is pickled."""

import io
import json
import zipfile
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from rackloop.analytics.learning.fitted import Fitted
from rackloop.analytics.models.layout import Layout
from rackloop.core.arrays import Floats, Mask
from rackloop.core.errors import Damaged
from rackloop.core.json_marks import MARKS, count_marks

_MOST_BYTES = 1 << 30  # unpacked
_MOST_MARKS = 5_000_000  # commas and opening brackets of the schema; 1,000 trees have 350,000
_OURS = "rackloop.analytics.learning"
# Beside numpy's and scikit-learn's own estimators. A file that names any other type is refused.
_TRUSTED = [
    f"{_OURS}.anomalies.AnomalyDetector",
    f"{_OURS}.classifier.Classifier",
    f"{_OURS}.forecaster.Forecaster",
    f"{_OURS}.forest.Forest",
    f"{_OURS}.signatures.CSTransformer",
    "sklearn.tree._tree.Tree",
]


@dataclass(frozen=True)
class Trained:
    estimator: Fitted
    layout: Layout
    # Of each sensor in training, for the naive rivals.
    lowest: Floats
    highest: Floats
    commonest: float  # the last sensor's value, which is a classifier's target

    def outputs(self, readings: Floats, count: int) -> dict[str, Floats]:
        """Of readings in its layout."""
        names = self.layout.names()
        if self.estimator.sensors_ != names:
            readings = readings[:, :, [names.index(name) for name in self.estimator.sensors_]]
        return self.estimator.outputs(readings, count)

    def forecasts(self, readings: Floats, count: int) -> tuple[Floats, Floats, Mask]:
        """The forecasts, their bounds, and where they hold: every input has a reading."""
        outputs = self.outputs(readings, count)
        forecast, upper = outputs["forecast"], outputs["upper"]
        there = ~np.isnan(readings[:, readings.shape[1] - count :])
        sound = np.isfinite(forecast) & np.isfinite(upper)
        for columns in self.layout.columns():
            if columns.stop > columns.start:
                sound &= there[:, :, columns].any(axis=2)
        return forecast, upper, sound

    def encode(self) -> bytes:
        import skops.io  # takes seconds to load

        parts = vars(self) | {"layout": msgspec.json.encode(self.layout).decode()}
        return bytes(skops.io.dumps(parts, compression=zipfile.ZIP_DEFLATED, compresslevel=1))

    @classmethod
    def decode(cls, packed: bytes) -> "Trained":
        import skops.io

        try:
            _require_safe_to_build(packed)
            parts = skops.io.loads(packed, trusted=_TRUSTED)
            trained = cls(**parts | {"layout": msgspec.json.decode(parts["layout"], type=Layout)})
            trained._require_sound()
        except Exception as error:  # skops has no error of its own for a bad file
            raise Damaged(f"the stored estimator cannot be used: {error}") from None
        return trained

    def _require_sound(self) -> None:
        from rackloop.analytics.learning import soundness  # loads scikit-learn

        self.estimator.require_sound()
        for each in (self.lowest, self.highest):
            soundness.require_array("ranges", each, np.float64, len(self.layout.names()))
        soundness.require(isinstance(self.commonest, float), "commonest value")
        with np.errstate(all="ignore"):
            self.outputs(np.tile(self.lowest, (1, self.estimator.rows_needed_, 1)), 1)


def _require_safe_to_build(packed: bytes) -> None:
    """A tree's constructor reads as many class counts as it is told that there are outputs."""
    meanings: dict[int, object] = {}
    owners: dict[str, int] = {}

    def inspect(node: dict[str, Any]) -> dict[str, Any]:
        if (loader := node.get("__loader__")) == "TreeNode":
            arguments = node["__reduce__"]["args"]
            outputs = arguments["content"][2]
            form = arguments["__loader__"], outputs["__loader__"], outputs["content"]
            if form != ("TupleNode", "JsonNode", "1"):
                raise Damaged("a tree has several outputs")
        # Of nodes with the same id, skops builds only the first.
        if (identity := node.get("__id__")) and loader:
            meaning = loader, node["content"] if loader in ("JsonNode", "TupleNode") else None
            if meanings.setdefault(identity, meaning) != meaning:
                raise Damaged("two of its parts have the same id")
        file = loader and node.get("file")
        if file and not (identity and owners.setdefault(file, identity) == identity):
            raise Damaged("it would load a file more than once")
        return node

    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
            raise Damaged(f"it unpacks to more than {_MOST_BYTES >> 30} GiB")
        schema = archive.read("schema.json")
    if count_marks(schema) > _MOST_MARKS:
        raise Damaged(f"its schema has more than {_MOST_MARKS:,} {MARKS}")
    json.loads(schema, object_hook=inspect)
