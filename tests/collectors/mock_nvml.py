"""A mock of libnvidia-ml.so.1. The real pynvml calls it, with its own structures and arguments."""

import ctypes
import functools
import time
from dataclasses import dataclass, field

import pynvml as nv

MIB = 1 << 20


@dataclass
class MockGpu:
    uuid: str = "GPU-0"
    name: str = "NVIDIA H100 80GB HBM3"
    bus: str = "00000000:53:00.0"
    minor: int = 0
    celsius: int = 30
    memory_celsius: int = 41
    milliwatts: int = 91_000
    limit_milliwatts: int = 700_000
    busy: int = 0
    memory_busy: int = 0
    used_mib: int = 1000
    processes: dict = field(default_factory=dict)  # bytes by pid
    samples: list = field(default_factory=list)  # (pid, percent, age in seconds)
    mig: dict | None = None  # devices by slot
    instance: int = 0
    errors: dict = field(default_factory=dict)  # by the function's name after nvmlDeviceGet, or "*"


class MockLibrary:
    def __init__(self, gpus):
        self.gpus = gpus
        self.sessions = self.init_error = 0
        self._handles = []

    def nvmlInitWithFlags(self, flags):
        self.sessions += not self.init_error
        return self.init_error

    def nvmlShutdown(self):
        self.sessions -= 1
        return 0

    @functools.cached_property
    def nvmlErrorString(self):
        return lambda code: b"Unknown Error"  # pynvml sets its restype

    def nvmlSystemGetDriverVersion(self, text, size):
        text.value = b"580.105.08"
        return 0

    def nvmlDeviceGetCount_v2(self, count):
        count._obj.value = len(self.gpus)
        return 0 if self.sessions else nv.NVML_ERROR_UNINITIALIZED

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        gpu = self.gpus[index.value]
        return gpu.errors.get("*") or self._hand_out(gpu, handle._obj)

    def __getattr__(self, function):
        name = function.removeprefix("nvmlDeviceGet")
        answer = object.__getattribute__(self, f"_{name}")

        def call(handle, *arguments):
            gpu = self._handles[ctypes.cast(handle, ctypes.c_void_p).value - 1]
            error = gpu.errors.get("*") or gpu.errors.get(name)
            return error or answer(gpu, *(getattr(a, "_obj", a) for a in arguments)) or 0

        return call

    def _hand_out(self, gpu, handle):
        self._handles.append(gpu)
        ctypes.c_void_p.from_buffer(handle).value = len(self._handles)
        return 0

    def _UUID(self, gpu, text, size):
        text.value = gpu.uuid.encode()

    def _Name(self, gpu, text, size):
        text.value = gpu.name.encode()

    def _PciInfo_v3(self, gpu, info):
        info.busId = gpu.bus.encode()

    def _MinorNumber(self, gpu, out):
        out.value = gpu.minor

    def _Temperature(self, gpu, sensor, out):
        out.value = gpu.celsius

    def _TemperatureV(self, gpu, out):
        out.temperature = gpu.celsius
        return gpu.errors.get("Temperature")

    def _PowerUsage(self, gpu, out):
        out.value = gpu.milliwatts

    def _EnforcedPowerLimit(self, gpu, out):
        out.value = 700_000

    def _PowerManagementLimit(self, gpu, out):
        out.value = gpu.limit_milliwatts

    def _PowerManagementDefaultLimit(self, gpu, out):
        out.value = 700_000

    def _PowerManagementLimitConstraints(self, gpu, lowest, highest):
        lowest.value, highest.value = 200_000, 700_000

    def _nvmlDeviceSetPowerManagementLimit(self, gpu, limit):
        if not 200_000 <= limit.value <= 700_000:
            return nv.NVML_ERROR_INVALID_ARGUMENT
        gpu.limit_milliwatts = limit.value
        return 0

    def _TotalEnergyConsumption(self, gpu, out):
        out.value = 2**53 + 1

    def _UtilizationRates(self, gpu, out):
        out.gpu, out.memory = gpu.busy, gpu.memory_busy
        return None if gpu.mig is None else nv.NVML_ERROR_NOT_SUPPORTED

    def _MemoryInfo_v2(self, gpu, out):
        out.used, out.free = gpu.used_mib * MIB, (8000 - gpu.used_mib) * MIB
        return None if gpu.mig is None else nv.NVML_ERROR_NO_PERMISSION

    def _FieldValues(self, gpu, count, fields):
        assert [each.fieldId for each in fields] == [nv.NVML_FI_DEV_MEMORY_TEMP]
        fields[0].nvmlReturn = gpu.errors.get("field", 0)
        fields[0].value.uiVal = gpu.memory_celsius

    def _ClockInfo(self, gpu, clock, out):
        out.value = {nv.NVML_CLOCK_SM: 1980, nv.NVML_CLOCK_MEM: 2619}[clock.value]

    def _CurrentClocksThrottleReasons(self, gpu, out):
        out.value = 4

    _CurrentClocksEventReasons = _CurrentClocksThrottleReasons

    def _FanSpeed(self, gpu, out):
        out.value = 35

    def _PcieReplayCounter(self, gpu, out):
        out.value = 6

    def _TotalEccErrors(self, gpu, kind, period, out):
        assert period.value == nv.NVML_VOLATILE_ECC
        out.value = 12 if kind.value == nv.NVML_MEMORY_ERROR_TYPE_CORRECTED else 1

    def _RemappedRows(self, gpu, correctable, uncorrectable, pending, failed):
        correctable.value, uncorrectable.value, pending.value, failed.value = 3, 2, 1, 0

    def _MigMode(self, gpu, current, pending):
        current.value, pending.value = gpu.mig is not None, 1

    def _MaxMigDeviceCount(self, gpu, out):
        out.value = 7

    def _MigDeviceHandleByIndex(self, gpu, slot, handle):
        if slot.value not in gpu.mig:
            return nv.NVML_ERROR_NOT_FOUND
        return self._hand_out(gpu.mig[slot.value], handle)

    def _GpuInstanceId(self, gpu, out):
        out.value = gpu.instance

    def _ComputeRunningProcesses_v3(self, gpu, count, out):
        count.value = len(gpu.processes)
        if out is None:
            return gpu.processes and nv.NVML_ERROR_INSUFFICIENT_SIZE
        for each, (pid, used) in zip(out, gpu.processes.items(), strict=False):
            each.pid, each.usedGpuMemory = pid, 2**64 - 1 if used is None else used
        return 0

    def _ProcessUtilization(self, gpu, out, count, since):
        recent = [each for each in gpu.samples if (time.time() - each[2]) * 1e6 > since.value]
        count.value = len(recent)
        if out is None:
            return nv.NVML_ERROR_INSUFFICIENT_SIZE if recent else nv.NVML_ERROR_NOT_FOUND
        for each, (pid, percent, _) in zip(out, recent, strict=True):
            each.pid, each.smUtil = pid, percent
        return 0
