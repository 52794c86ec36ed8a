"""What is known of the full volumes of job series without reading them: their summaries."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from rackloop.core.arrays import Bytes, Ints
from rackloop.core.jit import kernel
from rackloop.core.keys import Keys, word_end
from rackloop.core.labels import Matcher
from rackloop.core.series import NAME
from rackloop.core.series_ids import JOB_LABEL
from rackloop.core.words import load_word, product, shift_right
from rackloop.storage import matching
from rackloop.storage.key_table import Metrics, add_metrics

_VOLUME_BITS = 16
_JOB_WORD = int.from_bytes(JOB_LABEL.encode(), "little")
_JOB_WORD_BYTES = len(JOB_LABEL)
_JOB_WORD_MASK = (1 << 8 * _JOB_WORD_BYTES) - 1
_FNV_START, _FNV_PRIME = 0xCBF29CE484222325 - 2**64, 0x100000001B3


class Summary(msgspec.Struct, array_like=True):
    metrics: Metrics
    jobs: bytes  # the distinct `job_hashes` of its keys, as int64

    @classmethod
    def of(cls, metrics: Metrics, keys: Keys) -> "Summary":
        return cls(metrics, np.unique(job_hashes(keys)).astype("<i8").tobytes())


class _Shape(NamedTuple):
    names: frozenset[str]
    labels: frozenset[str]


class VolumeIndex(NamedTuple):
    size: int  # volumes
    metrics: Metrics  # of them all
    shapes: dict[_Shape, list[int]]  # most volumes have the same one
    jobs: Ints  # sorted: a job's hash, and below it a volume that has the job

    @classmethod
    def empty(cls) -> "VolumeIndex":
        return cls(0, {}, {}, np.zeros(0, np.int64))

    def extended(self, summaries: Iterable[Summary]) -> "VolumeIndex":
        """One at a time: together they would take several times the index's memory."""
        metrics, jobs, volume = dict(self.metrics), bytearray(self.jobs.data), self.size - 1
        shapes = {shape: list(volumes) for shape, volumes in self.shapes.items()}
        for volume, summary in enumerate(summaries, self.size):
            labels = frozenset([NAME]).union(*(own for _, own in summary.metrics.values()))
            shapes.setdefault(_Shape(frozenset(summary.metrics), labels), []).append(volume)
            jobs += (np.frombuffer(summary.jobs, "<i8") << _VOLUME_BITS | volume).tobytes()
            add_metrics(metrics, summary.metrics)
        every_job = np.frombuffer(jobs, np.int64)
        every_job.sort(kind="stable" if self.size else None)  # that one merges what is sorted
        return VolumeIndex(volume + 1, metrics, shapes, every_job)

    def label_names(self) -> set[str]:
        return {label for shape in self.shapes for label in shape.labels}

    def having(self, hashes: Ints) -> set[int]:
        """The volumes that have any of these jobs, and once in a great while another."""
        lowest = np.unique(hashes) << _VOLUME_BITS
        starts = self.jobs.searchsorted(lowest)
        ends = self.jobs.searchsorted(lowest | (1 << _VOLUME_BITS) - 1, "right")
        found = [self.jobs[starts[row] : ends[row]] for row in np.flatnonzero(ends > starts)]
        return set((np.concatenate(found) % (1 << _VOLUME_BITS)).tolist()) if found else set()

    def jobs_in(self, volume: int) -> Ints:
        own: Ints = self.jobs[self.jobs % (1 << _VOLUME_BITS) == volume]
        return own >> _VOLUME_BITS

    def possible(self, matchers: Sequence[Matcher]) -> set[int]:
        """The volumes that may have series which satisfy them all."""
        names: Collection[str] = self.metrics
        for matcher in matchers:
            if matcher.label == NAME:
                names = matching.satisfying(matcher, names)
        if not names:
            return set()
        needed = {matcher.label for matcher in matchers if not matching.satisfying(matcher, [""])}
        volumes = {
            volume
            for shape, own in self.shapes.items()
            if needed <= shape.labels and not shape.names.isdisjoint(names)
            for volume in own
        }
        for matcher in matchers:
            if matcher.label == JOB_LABEL and (choices := matching.choices(matcher)):
                keys = [f"\0{JOB_LABEL}\0{job}".encode(errors="surrogatepass") for job in choices]
                volumes &= self.having(job_hashes(Keys.of(keys)))
        return volumes


def job_hashes(keys: Keys) -> Ints:
    """Of each key's job id: odd and below 2⁴⁷, or 0 if it has none."""
    hashes = np.zeros(keys.size, np.int64)
    _hash_jobs(keys.text, keys.offsets, hashes)
    return hashes


@kernel
def _hash_jobs(text: Bytes, offsets: Ints, hashes: Ints) -> None:
    for row in range(len(hashes)):
        end = offsets[row + 1]
        label = word_end(text, offsets[row], end) + 1
        while label < end:
            value = word_end(text, label, end) + 1
            following = word_end(text, value, end) + 1
            word = load_word(text, label) & _JOB_WORD_MASK
            if value - label == _JOB_WORD_BYTES + 1 and word == _JOB_WORD:
                mixed = _FNV_START
                for position in range(value, following - 1):
                    mixed = product(mixed ^ text[position], _FNV_PRIME)
                hashes[row] = shift_right(mixed, _VOLUME_BITS + 1) | 1
            label = following
