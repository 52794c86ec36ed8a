"""The [store] section."""

import os
from pathlib import Path

import msgspec

from rackloop.core import limits
from rackloop.core.clock import HOUR
from rackloop.core.config import Duration, Section


def default_data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "rackloop"


class StoreConfig(Section, frozen=True):
    data: Path = msgspec.field(default_factory=default_data_folder)
    retention: Duration | None = None  # nothing expires without one
    max_series: int = limits.SERIES
    head_samples: int = 12_000_000  # unsealed samples in memory; a large fleet gets more by itself

    def __post_init__(self) -> None:
        if self.retention is not None and self.retention < HOUR:
            raise ValueError("retention must be at least 1h (m means minutes; 30 days is 30d)")
        if not 0 < self.max_series < 2**30:
            raise ValueError(f"max_series must be from 1 to {2**30 - 1}")
        if self.head_samples < 1000:
            raise ValueError("head_samples must be at least 1000")
