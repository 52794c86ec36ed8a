"""A session with NVML, and the GPUs and MIG instances that it finds."""

import contextlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml

from rackloop.collectors.devices.points import label_text
from rackloop.collectors.source import Problem

Labels = tuple[tuple[str, str], ...]

_OPEN_DEVICES = (
    "let the pusher open /dev/nvidia* and /dev/nvidia-caps/* "
    "(PrivateDevices=no and ProtectClock=no in systemd)"
)
_REMEDIES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "install the driver's libnvidia-ml.so.1",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "reboot, or reload the driver after its update",
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: "update the driver to 510 or later",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: _OPEN_DEVICES,
    pynvml.NVML_ERROR_NO_PERMISSION: _OPEN_DEVICES,
    pynvml.NVML_ERROR_OPERATING_SYSTEM: _OPEN_DEVICES,
    pynvml.NVML_ERROR_GPU_IS_LOST: "it has fallen off the bus: look for Xid 79 in dmesg; reboot",
    pynvml.NVML_ERROR_RESET_REQUIRED: "stop the pusher and run `nvidia-smi --gpu-reset`",
    pynvml.NVML_ERROR_NOT_SUPPORTED: "that is usual in MIG mode, and needs no action",
}
_PROFILE = re.compile(r"MIG (?:\d+c\.)?(\S+)")  # without the size of a compute instance


class Gpu(NamedTuple):
    """A whole GPU, or a MIG device on one."""

    handle: Any
    labels: Labels


class Session:
    """Its methods raise NVMLError."""

    def __init__(self) -> None:
        pynvml.nvmlInit()
        self._gpus: dict[int, Gpu] = {}

    def count(self) -> int:
        return int(pynvml.nvmlDeviceGetCount())

    def gpu(self, index: int) -> Gpu:
        if index not in self._gpus:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            labels = {
                "gpu": str(index),
                "UUID": _text(pynvml.nvmlDeviceGetUUID, handle),
                "modelName": _text(pynvml.nvmlDeviceGetName, handle),
                "DCGM_FI_DRIVER_VERSION": _text(pynvml.nvmlSystemGetDriverVersion),
            }
            with contextlib.suppress(pynvml.NVMLError_NotSupported):
                labels["pci_bus_id"] = _text(lambda: pynvml.nvmlDeviceGetPciInfo(handle).busId)
            with contextlib.suppress(pynvml.NVMLError_NotSupported):
                labels["device"] = f"nvidia{pynvml.nvmlDeviceGetMinorNumber(handle)}"
            self._gpus[index] = Gpu(handle, tuple(labels.items()))
        return self._gpus[index]

    def close(self) -> None:
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def mig_devices(gpu: Gpu) -> list[Gpu] | None:
    """None unless it is in MIG mode. Compute instances of one GPU instance have equal labels."""
    try:
        current_mode, _ = pynvml.nvmlDeviceGetMigMode(gpu.handle)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        return None
    if current_mode != pynvml.NVML_DEVICE_MIG_ENABLE:
        return None
    devices = []
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu.handle)):
        with contextlib.suppress(pynvml.NVMLError_NotFound):
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu.handle, slot)
            profile = _PROFILE.search(_text(pynvml.nvmlDeviceGetName, handle))
            instance = (
                ("GPU_I_ID", str(pynvml.nvmlDeviceGetGpuInstanceId(handle))),
                ("GPU_I_PROFILE", profile[1] if profile else ""),
            )
            devices.append(Gpu(handle, gpu.labels + instance))
    return devices


def _text(ask: Callable[..., str], *arguments: object) -> str:
    """As a label's value. pynvml takes whatever the driver says for UTF-8."""
    try:
        return label_text(ask(*arguments))
    except UnicodeDecodeError as error:
        return label_text(error.object)


def problem(what: str, code: int) -> Problem:
    remedy = _REMEDIES.get(code, "see what `nvidia-smi` and dmesg say")
    return Problem(f"{what}: {pynvml.NVMLError(code)}", remedy)
