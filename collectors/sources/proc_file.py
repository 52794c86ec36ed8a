"""What the sources that read one file of procfs share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from rackloop.collectors.source import (
    Machine,
    Problem,
    Reading,
    Source,
    SourceConfig,
    read_kernel_file,
)
from rackloop.core.errors import BadInput
from rackloop.core.series import series_key

_QUOTED = 200  # characters


class ProcFile(Source):
    file: ClassVar[str]  # within procfs

    def __init__(self, config: SourceConfig, machine: Machine) -> None:
        super().__init__(config, machine)
        self.path = machine.procfs / self.file
        self._checked: object = None

    def read(self) -> Reading:
        try:
            reading = self.parse(read_kernel_file(self.path))
            if reading.sensors is not self._checked:
                for sensor in reading.sensors:
                    series_key(sensor.name, sensor.labels)
                self._checked = reading.sensors
        except (ValueError, OverflowError, BadInput) as error:
            raise Problem(f"{self.path} is garbled: {str(error)[:_QUOTED]}") from None
        return reading

    @abstractmethod
    def parse(self, text: str) -> Reading:
        """It raises ValueError for a text that the kernel would not write."""


def unsigned(values: Sequence[float]) -> Sequence[float]:
    if values and not (min(values) >= 0 and max(values) < 2**64):
        raise ValueError("a number is negative, or has over 64 bits")
    return values
