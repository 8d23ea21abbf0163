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

from . import programs, replay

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
        rows = [np.concatenate([_numbers(one) for one in column]) for column in zip(*batches, strict=True)]
        described = f"{metric} {params} on {[(t.dtype, t.shape, t.stride()) for t in batches[-1]]}"
        assert made.state["rows"] == len(rows[0]), described
        if "bad_labels" in made.statistic.states:
            for name, counts in _counts(metric, *rows, **params).items():
                np.testing.assert_array_equal(
                    made.state[name].cpu(), counts, err_msg=f"{name} of {described}"
                )
            assert made.state["bad_labels"] == 0, described
        else:
            expected = registry.find_definition(metric).expect(tuple(rows), params, "float64")
            # The logarithms of all but float64 are taken in single precision.
            tolerance = 3e-7 if metric == "inception_score" and batches[0][0].itemsize < 8 else 1e-10
            comparison = replace(expected, tolerance=tolerance).compare(to_numpy(made.compute()))
            assert comparison.passed, f"{described}: {comparison.reason}"
        return made

    def place(self, tensor):
        """On the device, with its strides and its alignment."""
        if self.device == CPU:
            return tensor
        storage = tensor.new_empty(0).set_(tensor.untyped_storage()).to(self.device)
        return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _numbers(tensor):
    return tensor.double().numpy()


def _counts(metric, preds, target, num_classes, k=None):
    target = target.reshape(-1).astype(int)
    if metric == "top_k_accuracy":
        # NaN first, then by falling score, and a stable sort leaves equals in the order of their classes.
        order = np.lexsort((np.where(np.isnan(preds), 0, -preds), ~np.isnan(preds)))
        return {"hits": (order[:, :k] == target[:, None]).sum()}
    predicted = preds.argmax(1) if preds[0].size > 1 else preds.reshape(-1).astype(int)
    if metric == "accuracy":
        return {"hits": (predicted == target).sum()}
    if metric == "confusion_matrix":
        cells = np.bincount(target * num_classes + predicted, minlength=num_classes**2)
        return {"matrix": cells.reshape(num_classes, num_classes)}
    labels = {"hits": target[predicted == target], "predicted": predicted, "actual": target}
    return {name: np.bincount(some, minlength=num_classes) for name, some in labels.items()}
