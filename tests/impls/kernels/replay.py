"""Metrics whose kernels run in another program: see native/replay.h. All else about them is the real code."""

import ctypes
import struct
import subprocess
import tempfile

import torch

from metricbench.impls.fuse.totals import GpuTotals, Totals
from metricbench.impls.kernels import driver, entries
from metricbench.impls.kernels.cpu import CpuKernel, CpuMetric
from metricbench.impls.kernels.gpu import GpuMetric
from metricbench.impls.kernels.structs import TYPES, BatchStruct, LaunchStruct

SIZES = {code: dtype.itemsize for dtype, code in TYPES.items()}


class KernelFault(Exception):
    """The program died, with this report."""


class Program:
    def __init__(self, command):
        self.command, self.process = command, None

    def run(self, name, workers, shared_bytes, argument, regions):
        """`regions` gives the size of what each pointer in `argument` points to, by the pointer's offset."""
        if not self.process:
            self.log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
            self.process = subprocess.Popen(self.command, stdin=-1, stdout=-1, stderr=self.log)
        addresses = {field: ctypes.c_void_p.from_buffer(argument, field).value for field in regions}
        request = [name.encode(), workers, shared_bytes, ctypes.sizeof(argument), len(regions)]
        parts = [struct.pack("96s4q", *request), bytes(argument)]
        for field, size in regions.items():
            parts += [
                struct.pack("3q", field, addresses[field] % 16, size),
                ctypes.string_at(addresses[field], size),
            ]
        self.process.stdin.write(b"".join(parts))
        self.process.stdin.flush()
        for field, size in regions.items():
            after = self.process.stdout.read(size)
            if len(after) < size:
                raise KernelFault(self.close())
            ctypes.memmove(addresses[field], after, size)

    def close(self):
        if not self.process:
            return ""
        self.process.communicate()
        self.process = None
        with self.log:
            self.log.seek(0)
            return self.log.read().decode(errors="replace")


def regions_of(batch, metric):
    regions = {BatchStruct.first.offset: _extent(batch, batch.first)}
    if len(metric.statistic.columns) == 2:
        regions[BatchStruct.second.offset] = _extent(batch, batch.second)
    for place, state in enumerate(metric._states()):
        if state is not None:
            regions[BatchStruct.rows_seen.offset + 8 * place] = state.nbytes
    return regions


def _extent(batch, column):
    last_row = sum((batch.sizes[dim] - 1) * column.strides[dim] for dim in range(batch.dims))
    return (last_row + (batch.classes - 1) * column.class_stride + 1) * SIZES[column.type]


class ReplayedCpuKernel(CpuKernel):
    def _bind(self):
        pass

    def update(self, *inputs):
        tensors = self._prepare(inputs)
        if tensors[0].numel():
            batch = self._batch(tensors)
            self.program.run(
                self.statistic.kernel.name, torch.get_num_threads(), 0, batch, regions_of(batch, self)
            )


class ReplayedCpuMetric(ReplayedCpuKernel, CpuMetric):
    def __init__(self, ctx, metric, program):
        self.program = program
        super().__init__(ctx, metric)


class EmulatedGpu:
    """Stands in for `driver.Gpu`. It runs so few blocks at once that small inputs need every loop."""

    multiprocessors = 1

    def __init__(self, program):
        self.program, self.metric, self.launched = program, None, []

    def load(self, kernel):
        return {entry: entry for entry in entries.entries(kernel)}

    def resident_blocks(self, function, shared_bytes):
        return 3

    def launch(self, function, blocks, shared_bytes, parameters):
        launch = LaunchStruct.from_address(ctypes.c_void_p.from_address(parameters).value)
        regions = regions_of(launch.batch, self.metric) | {LaunchStruct.ticket.offset: 4}
        if launch.partials:
            regions[LaunchStruct.partials.offset] = self.metric._bound.partials.nbytes
        self.launched.append(function)
        self.program.run(entries.symbol(function), blocks, shared_bytes, launch, regions)


def emulated_metric(ctx, metric, program, monkeypatch):
    gpu = EmulatedGpu(program)
    monkeypatch.setattr(driver, "find_gpu", lambda device: gpu)
    gpu.metric = GpuMetric(ctx, metric)
    return gpu.metric


def replayed_totals(program):
    """Return a class of `mb.fuse`'s totals whose C++ kernel runs in the program."""
    return type("ReplayedTotals", (ReplayedCpuKernel, Totals), {"program": program})


def emulated_totals(program, monkeypatch):
    """Return a class of `mb.fuse`'s totals whose CUDA kernel runs in the emulator, as its `gpu`."""

    class EmulatedTotals(GpuTotals):
        gpu = EmulatedGpu(program)

        def update(self, *inputs):
            self.gpu.metric = self
            super().update(*inputs)

    monkeypatch.setattr(driver, "find_gpu", lambda device: EmulatedTotals.gpu)
    return EmulatedTotals
