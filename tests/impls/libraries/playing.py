"""Runs one adapter on given shards, in this process or in a rank."""

from importlib.util import find_spec

import torch

import metricbench as mb
from metricbench.inputs.tensors import to_numpy, to_tensors
from metricbench.plugins import registry

LIBRARIES = ("torchmetrics", "ignite", "torcheval")
_OF_ONE_FAMILY = ("jiwer", "pytorch-msssim")
CPU = torch.device("cpu")


def adapters():
    """The libraries' `coco_map` needs torchvision. tests/verification/test_detections.py reports the skip."""
    entries = (entry for entry in registry.implementations() if not entry.backends)
    entries = (entry for entry in entries if not entry.name.endswith("-compiled"))  # It takes long to build.
    entries = (entry for entry in entries if entry.metric != "coco_map" or find_spec("torchvision"))
    return [entry for entry in entries if entry.name.startswith(LIBRARIES + _OF_ONE_FAMILY)]


def halves(rows):
    middle = len(rows[0]) // 2
    return [tuple(column[:middle] for column in rows), tuple(column[middle:] for column in rows)]


def feed(metric, batches, dtype="float32"):
    for batch in batches:
        metric.update(*to_tensors(batch, dtype, CPU))
    return to_numpy(metric.compute())


def on_rank(rank, name, impl, params, shards):
    """`shards` has a list of batches for each rank."""
    return feed(mb.create(name, impl, **params), shards[rank.index])
