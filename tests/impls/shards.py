"""Seeded rows for any metric, and own implementations fed with them."""

from dataclasses import replace
from itertools import pairwise

import torch

from metricbench.catalog import DEFINITIONS
from metricbench.impls.placements import place
from metricbench.inputs import input_kind
from metricbench.inputs.batch import map_leaves
from metricbench.inputs.tensors import to_numpy, to_tensors
from metricbench.plugins import building
from tests.catalog import cases

CPU = torch.device("cpu")
PLACEMENTS = ("python-float", "cpu-tensor", "gpu-tensor")
ON_A_CPU = PLACEMENTS[:2]
"""On a CPU `gpu-tensor` is the same code as `cpu-tensor`."""
CLASSES = 7

VARIANTS = [(name, {}) for name in DEFINITIONS] + [
    (name, {"average": average})
    for name in ("precision", "recall", "f1")
    for average in ("micro", "weighted", "none")
]


def resolve(metric, **params):
    definition = DEFINITIONS[metric]
    classes = {"num_classes": CLASSES} if input_kind(definition.inputs).has_classes else {}
    return definition.resolve(classes | params)


def build(metric, placement="cpu-tensor", *, device=CPU, sync=None, group=None, **params):
    return place(
        metric, placement, building.context(device, resolve(metric, **params), group=group, sync=sync)
    )


def draw(metric, rows, seed=0, dtype="float32"):
    return to_tensors(cases.draw(metric, rows, seed), dtype, CPU)


def moved(rows, device):
    return map_leaves(lambda one: one.to(device) if isinstance(one, torch.Tensor) else one, rows)


def feed(metric, rows, cuts, device=CPU):
    """One update for the rows between each two cuts."""
    for start, stop in pairwise(cuts):
        metric.update(*moved([column[start:stop] for column in rows], device))
    return metric


def mismatch(metric, value, rows, tolerance=1e-6, **params):
    """Why `value` is not the reference's on these rows; empty if it is."""
    expectation = DEFINITIONS[metric].expect(to_numpy(tuple(rows)), resolve(metric, **params), "float32")
    return replace(expectation, tolerance=tolerance).compare(to_numpy(value)).reason


def value_of(metric, placement, *inputs, **params):
    built = build(metric, placement, **params)
    built.update(*inputs)
    return built.compute()
