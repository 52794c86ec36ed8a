"""What each GPU is asked. Names and units are dcgm-exporter's: MHz, MiB, mJ, W, C and percent."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml as nv

from rackloop.core.series import FLOAT, INT, UINT

PREFIX = "DCGM_FI_DEV_"


class Query(NamedTuple):
    fields: tuple[str, ...]
    ask: Callable[[Any], Any]  # gives a number for one field, and a sequence for several
    is_expected: bool = False  # whether a GPU without it is worth a mention
    kind: int = UINT


def _renamed(old: str, new: str, *arguments: int) -> Callable[[Any], Any]:
    """CUDA 14 drops the old call from pynvml and the driver, and older drivers lack the new one."""

    def ask(gpu: Any) -> Any:
        if hasattr(nv, new):
            with contextlib.suppress(nv.NVMLError_FunctionNotFound):
                return getattr(nv, new)(gpu, *arguments)
        if not hasattr(nv, old):
            raise nv.NVMLError(nv.NVML_ERROR_FUNCTION_NOT_FOUND)
        return getattr(nv, old)(gpu, *arguments)

    return ask


_temperature = _renamed(
    "nvmlDeviceGetTemperature", "nvmlDeviceGetTemperatureV", nv.NVML_TEMPERATURE_GPU
)
_throttle_reasons = _renamed(
    "nvmlDeviceGetCurrentClocksThrottleReasons", "nvmlDeviceGetCurrentClocksEventReasons"
)


def _utilization(gpu: Any) -> tuple[int, int]:
    rates = nv.nvmlDeviceGetUtilizationRates(gpu)
    if max(rates.gpu, rates.memory) > 100:
        raise nv.NVMLError(nv.NVML_ERROR_UNKNOWN)
    return rates.gpu, rates.memory


def _framebuffer(gpu: Any) -> tuple[int, int]:
    memory = nv.nvmlDeviceGetMemoryInfo(gpu, nv.nvmlMemory_v2)  # v1 calls the driver's share used
    return memory.used >> 20, memory.free >> 20


def _memory_temperature(gpu: Any) -> int:
    [field] = nv.nvmlDeviceGetFieldValues(gpu, [nv.NVML_FI_DEV_MEMORY_TEMP])
    # Some GPUs without the sensor answer 0.
    if field.nvmlReturn != nv.NVML_SUCCESS or not field.value.uiVal:
        raise nv.NVMLError(field.nvmlReturn or nv.NVML_ERROR_NOT_SUPPORTED)
    return int(field.value.uiVal)


def _ecc_errors(gpu: Any) -> list[int]:
    kinds = nv.NVML_MEMORY_ERROR_TYPE_CORRECTED, nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    return [nv.nvmlDeviceGetTotalEccErrors(gpu, kind, nv.NVML_VOLATILE_ECC) for kind in kinds]


def _remapped_rows(gpu: Any) -> tuple[int, int, int]:
    correctable, uncorrectable, _pending, has_failed = nv.nvmlDeviceGetRemappedRows(gpu)
    return correctable, uncorrectable, has_failed


UTILIZATION = Query(("GPU_UTIL", "MEM_COPY_UTIL"), _utilization, True)
FRAMEBUFFER = Query(("FB_USED", "FB_FREE"), _framebuffer, True)  # of each instance, in MIG mode
OF_THE_BOARD = (
    Query(("GPU_TEMP",), _temperature, True, INT),
    Query(("POWER_USAGE",), lambda g: nv.nvmlDeviceGetPowerUsage(g) / 1000, True, FLOAT),
    UTILIZATION,
    Query(("MEMORY_TEMP",), _memory_temperature),
    Query(("TOTAL_ENERGY_CONSUMPTION",), nv.nvmlDeviceGetTotalEnergyConsumption),
    Query(
        ("ENFORCED_POWER_LIMIT",),
        lambda g: nv.nvmlDeviceGetEnforcedPowerLimit(g) / 1000,
        kind=FLOAT,
    ),
    Query(("SM_CLOCK",), lambda g: nv.nvmlDeviceGetClockInfo(g, nv.NVML_CLOCK_SM)),
    Query(("MEM_CLOCK",), lambda g: nv.nvmlDeviceGetClockInfo(g, nv.NVML_CLOCK_MEM)),
    Query(("CLOCK_THROTTLE_REASONS",), _throttle_reasons),
    Query(("FAN_SPEED",), nv.nvmlDeviceGetFanSpeed),
    Query(("PCIE_REPLAY_COUNTER",), nv.nvmlDeviceGetPcieReplayCounter),
    Query(("ECC_SBE_VOL_TOTAL", "ECC_DBE_VOL_TOTAL"), _ecc_errors),
    Query(
        ("CORRECTABLE_REMAPPED_ROWS", "UNCORRECTABLE_REMAPPED_ROWS", "ROW_REMAP_FAILURE"),
        _remapped_rows,
    ),
)
