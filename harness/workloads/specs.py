"""Describes each workload for the planner, without importing torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

from ..catalog import Definition
from ..inputs import INPUT_KINDS, OWN
from ..store import Case, Role

OWN_BATCHES = "own-batches"
ALL_KINDS = tuple(INPUT_KINDS)
CLASSIFIER_KINDS = tuple(name for name, kind in INPUT_KINDS.items() if kind.model == "classifier")


@dataclass(frozen=True)
class WorkloadSpec:
    summary: str
    inputs: tuple[str, ...]
    """The kinds of input that it can feed."""
    axes: tuple[str, ...]
    """The settings that apply to it; the others are None in its cases."""
    baselines: tuple[Role, ...]
    num_classes: int | None = None
    """The number of classes, if the workload's data fixes it."""
    file_rows: int | None = None
    """The number of rows in the file of saved predictions, once that has been read."""
    needs_group: bool = False
    """Whether it needs a process group even at one rank. Of a user's workload, a trial finds that out."""
    models: tuple[str, str] = ("small", "resnet18")
    """Its models, for a CPU and for a GPU."""
    usual: Mapping[str, Any] = field(default_factory=dict)
    """Its own values for the axes that the user has not set."""


def _loop(summary: str, *, needs_group: bool = False) -> WorkloadSpec:
    axes = tuple(axis for axis in _DENSE_AXES if axis != "shape")
    return WorkloadSpec(summary, CLASSIFIER_KINDS, axes, ("no-metric", "data-only"), needs_group=needs_group)


_DENSE_AXES = (
    "batch_size",
    "num_classes",
    "shape",
    "model",
    "autocast",
    "loader",
    "padding",
    "total_rows",
    "batches",
    "forward",
)

SPECS = {
    "metric-only": WorkloadSpec(
        "Random batches that are already on the device, so that only the metric is timed.",
        ALL_KINDS,
        (
            "batch_size",
            "num_classes",
            "shape",
            "dtype",
            "total_rows",
            "batches",
            "distinct_batches",
            "cold_cache",
            "forward",
        ),
        ("plain-read",),
    ),
    "digits": WorkloadSpec(
        "A small trained network on 599 handwritten digits, which never split evenly among the ranks.",
        tuple(name for name, kind in INPUT_KINDS.items() if kind.model),
        ("batch_size", "loader", "padding"),
        ("no-metric", "data-only"),
        num_classes=10,
    ),
    "eval-loop": _loop("A model's forward pass on 32×32 images, and then the metric's update."),
    "train-loop": _loop(
        "A DistributedDataParallel training step on 32×32 images, and then the metric's update.",
        needs_group=True,
    ),
    "ignite-engine": _loop("The same as eval-loop, but run by an ignite Engine for two epochs."),
    "segmentation-loop": WorkloadSpec(
        "A segmentation network's forward pass, and then an update with the scores of every pixel.",
        tuple(name for name in CLASSIFIER_KINDS if INPUT_KINDS[name].any_shape and name != "tokens"),
        _DENSE_AXES,
        ("no-metric", "data-only"),
        usual={"batch_size": 2, "num_classes": 19, "shape": "64x64", "batches": 4},
    ),
    "language-loop": WorkloadSpec(
        "A language model's forward pass, and then an update with its logits for each next token.",
        ("tokens",),
        _DENSE_AXES,
        ("no-metric", "data-only"),
        models=("small", "gpt2"),
        usual={"batch_size": 2, "num_classes": 8192, "shape": "64", "batches": 4},
    ),
    "predictions": WorkloadSpec(
        "Your model's saved predictions, read from a file.",
        tuple(name for name, kind in INPUT_KINDS.items() if kind.saved_forms),
        ("batch_size", "padding", "predictions", "chosen_columns"),
        (),
    ),
    OWN_BATCHES: WorkloadSpec(
        "The batches that your plug-in registers with @mb.batches.", (*ALL_KINDS, OWN.name), ("batches",), ()
    ),
}

USER_SPEC = WorkloadSpec(
    "Your own model and data.",
    ALL_KINDS,
    ("batch_size", "num_classes", "dtype", "autocast", "total_rows", "batches"),
    ("no-metric",),
)

VARIED_BATCHES = 3
"""A case that repeats one batch is also verified on this many distinct ones."""

_MOST_VARIED_NUMBERS = 1 << 26
_NUMBER_BYTES = {"float64": 8, "float16": 2, "bfloat16": 2, "uint8": 1}
_IMAGE_BYTES = 3 * 32 * 32
# What a forward pass holds for one image, or for 1024 pixels or tokens.
# Training keeps about four times as much for the backward pass.
_ACTIVATION_BYTES = {"small": 32 << 10, "resnet18": 1 << 20, "gpt2": 32 << 20}


def always_in_group(case: Case) -> bool:
    """Tell whether the case needs a process group whatever its implementations do."""
    return case.world_size > 1 or SPECS.get(case.workload, USER_SPEC).needs_group


def varied(case: Case) -> Case:
    """Return the case with a few distinct batches. Large ones are halved until they take little memory."""
    sizes = [case.batch_size or 1, *case.dims]
    while prod(sizes) * (case.num_classes or 2) > _MOST_VARIED_NUMBERS and max(sizes) > 1:
        sizes[sizes.index(max(sizes))] = max(sizes) // 2
    shape = {"batch_size": sizes[0], "shape": "x".join(map(str, sizes[1:])) or None}
    length = {"total_rows": None, "batches": VARIED_BATCHES, "distinct_batches": VARIED_BATCHES}
    return case.model_copy(update=shape | length)


def estimated_bytes(case: Case, definition: Definition) -> int:
    """Estimate the peak memory of one rank for a case's data. A user's own data and model count as 0."""
    if definition.inputs not in INPUT_KINDS:
        return 0
    numbers = (case.batch_size or 0) * prod(case.dims) * definition.kind.row_size(case.num_classes)
    batch, batches = numbers * _NUMBER_BYTES.get(case.dtype or "", 4), case.batches or 0
    # Rank 0 joins all ranks' rows for such a reference, which widens them or makes temporaries of their size.
    joined = 0 if definition.summed else 3 * case.world_size * batches * batch
    if case.workload == "metric-only":
        # Each distinct batch is held twice, so that a change to it shows.
        distinct = max(case.pool_size, VARIED_BATCHES if numbers <= _MOST_VARIED_NUMBERS else 1)
        return joined + 2 * distinct * batch
    if case.model is None:
        return 0
    images = (case.batch_size or 0) * max(1, prod(case.dims) // 1024)
    activations = images * _ACTIVATION_BYTES[case.model] * (4 if case.workload == "train-loop" else 1)
    return joined + activations + 2 * batches * (images * _IMAGE_BYTES + batch)
