"""Every place where the kernels can run in a test, behind one interface."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import metricbench as mb
from metricbench.impls.kernels import cpu, cxx
from metricbench.inputs.tensors import to_numpy
from metricbench.plugins import building, registry

from . import programs, replay, states

CPU = torch.device("cpu")
NATIVE = list(cxx.INSTRUCTION_SETS)
GPU = pytest.param("gpu", marks=pytest.mark.gpu)
COMMANDS = {
    "cpp-address": partial(programs.sanitized_cpp, "address"),
    "cpp-thread": partial(programs.sanitized_cpp, "thread"),
    "cpp-arm": programs.cpp_on_arm,
    "emulator-address": partial(programs.emulator, "address"),
    "emulator-thread": partial(programs.emulator, "thread"),
}


class Backend:
    def __init__(self, name, monkeypatch, program=None):
        self.name, self.monkeypatch, self.program = name, monkeypatch, program
        self.device = torch.device("cuda", torch.cuda.current_device()) if name == "gpu" else CPU
        if name in NATIVE:
            programs.compiler()
            if NATIVE.index(name) < NATIVE.index(cpu.instruction_set()):
                pytest.skip(f"this processor has no {name}")
            monkeypatch.setattr(cpu, "instruction_set", lambda: name)

    def create(self, metric, **params):
        if not self.program:
            return mb.create(metric, "custom-cuda" if self.name == "gpu" else "custom-cpu", **params)
        ctx = building.context(CPU, registry.find_definition(metric).resolve(params), sync="packed")
        if self.name.startswith("emulator"):
            return replay.emulated_metric(ctx, metric, self.program, self.monkeypatch)
        return replay.ReplayedCpuMetric(ctx, metric, self.program)

    def check(self, metric, *batches, **params):
        """Holds one metric, updated with each batch in turn, to NumPy, and returns it."""
        made = self.create(metric, **params)
        for batch in batches:
            made.update(*(self.place(tensor) for tensor in batch))
        described = f"{metric} {params} on {[(t.dtype, t.shape, t.stride()) for t in batches[-1]]}"
        if metric in states.BY_METRIC:
            _check_states(made, states.expected(metric, batches, params), batches[0][0], described)
            return made
        rows = [
            np.concatenate([states.numbers(one) for one in column]) for column in zip(*batches, strict=True)
        ]
        assert made.state["rows"] == len(rows[0]), described
        expected = registry.find_definition(metric).expect(tuple(rows), params, "float64")
        # The logarithms of all but float64 are taken in single precision.
        single = 3e-6 if self.name == "gpu" else 3e-7  # A GPU's own logarithm is a little less exact.
        tolerance = single if metric == "inception_score" and batches[0][0].itemsize < 8 else 1e-10
        comparison = replace(expected, tolerance=tolerance).compare(to_numpy(made.compute()))
        assert comparison.passed, f"{described}: {comparison.reason}"
        return made

    def place(self, tensor):
        """On the device, with its strides and its alignment."""
        if self.device == CPU:
            return tensor
        storage = tensor.new_empty(0).set_(tensor.untyped_storage()).to(self.device)
        return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _check_states(made, expected, scores, described):
    for name in made.statistic.states:
        found, message = made.state[name].cpu(), f"{name} of {described}"
        if not found.is_floating_point():
            np.testing.assert_array_equal(found, expected.get(name, 0), err_msg=message)
        elif made.metric == "perplexity" and scores.itemsize < 8:
            # A token's exponentials are in single precision, which gives its loss an absolute error.
            np.testing.assert_allclose(found, expected[name], 1e-7, 1e-6 * expected["rows"], err_msg=message)
        elif made.metric == "ssim":
            error = 1e-9 if scores.dtype == torch.float64 else 1e-5
            np.testing.assert_allclose(
                found, expected[name], error, error * expected["rows"], err_msg=message
            )
        else:
            np.testing.assert_allclose(found, expected[name], 1e-12, 1e-13, err_msg=message)
