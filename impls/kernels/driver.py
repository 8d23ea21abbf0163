"""Loads and launches kernels through the CUDA driver, and checks every return code."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

import metricbench as mb

from ..metrics.base import Kernel
from . import nvrtc, plans
from .entries import declarations, entries, symbol

MAX_BLOCKS_PER_MULTIPROCESSOR = 8


class CudaError(RuntimeError):
    """A call of the driver failed."""


class Gpu:
    """Drives one GPU in its primary context, which torch uses too, so the two share memory and streams."""

    def __init__(self, index: int) -> None:
        self._api = api = _load_api()
        self._index = index
        self._call(api.cuInit, 0)
        device = self._call(api.cuDeviceGet, index)
        major, minor, self.multiprocessors = (
            self._call(
                api.cuDeviceGetAttribute,
                getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"),
                device,
            )
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        self._capability = 10 * major + minor
        # Neither the context nor a module is ever released: a captured graph may outlive its metric.
        self._context = self._call(api.cuDevicePrimaryCtxRetain, device)
        self._context_address = int(self._context)
        self._functions: dict[str, dict[str, Any]] = {}

    def load(self, kernel: Kernel) -> dict[str, Any]:
        """Return the kernel's functions by entry. All load now, since a later load could stall the GPU."""
        if kernel.name not in self._functions:
            chosen = entries(kernel)
            image = nvrtc.image(kernel.name, declarations(chosen), self._capability)
            with self._current():
                module = self._call(self._api.cuModuleLoadData, image)
                self._functions[kernel.name] = {
                    entry: self._call(self._api.cuModuleGetFunction, module, symbol(entry).encode())
                    for entry in chosen
                }
        return self._functions[kernel.name]

    def resident_blocks(self, function: Any, shared_bytes: int) -> int:
        """Count the blocks that run at once. More would only queue, and each pays to merge its result."""
        with self._current():
            query = self._api.cuOccupancyMaxActiveBlocksPerMultiprocessor
            each: int = self._call(query, function, plans.THREADS, shared_bytes)
        return max(1, min(each, MAX_BLOCKS_PER_MULTIPROCESSOR)) * int(self.multiprocessors)

    def launch(self, function: Any, blocks: int, shared_bytes: int, parameters: int) -> None:
        """Launch on torch's current stream. `parameters` is the address of a pointer to the argument."""
        api = self._api
        status, context = api.cuCtxGetCurrent()
        if status:
            raise self._error("cuCtxGetCurrent", status)
        if int(context) != self._context_address:
            # Another GPU is torch's current one, or this thread has not used CUDA yet.
            with self._current():
                return self.launch(function, blocks, shared_bytes, parameters)
        stream = current_stream(self._index)
        (status,) = api.cuLaunchKernel(
            function, blocks, 1, 1, plans.THREADS, 1, 1, shared_bytes, stream, parameters, 0
        )
        if status:
            raise self._error("cuLaunchKernel", status)
        return None

    @contextmanager
    def _current(self) -> Iterator[None]:
        self._call(self._api.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            self._call(self._api.cuCtxPopCurrent)

    def _call(self, function: Any, *arguments: Any) -> Any:
        status, *results = function(*arguments)
        if status:
            raise self._error(function.__name__, status)
        return results[0] if results else None

    def _error(self, call: str, status: Any) -> CudaError:
        unknown, text = self._api.cuGetErrorString(status)
        meaning = "" if unknown else f" ({text.decode()})"
        return CudaError(f"{call} failed on cuda:{self._index}: {status.name}{meaning}")


def find_gpu(device: torch.device) -> Gpu:
    if device.type != "cuda" or not torch.cuda.is_available():
        raise mb.Unsupported("custom-cuda needs a GPU. Use custom-cpu for inputs on the CPU.")
    if torch.version.hip:
        raise mb.Unsupported(
            "custom-cuda needs an NVIDIA GPU, and this torch is built for ROCm. Use gpu-tensor."
        )
    return open_gpu(device.index)


def current_stream(index: int) -> int:
    # torch's own compiled code calls this too. torch.cuda.current_stream() costs as much as the launch.
    return torch._C._cuda_getCurrentRawStream(index)


open_gpu = cache(Gpu)


def _load_api() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise mb.Unsupported(
            f"custom-cuda needs cuda-bindings ({error}). Install its release for CUDA {torch.version.cuda}."
        ) from error
    return driver
