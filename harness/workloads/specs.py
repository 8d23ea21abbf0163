"""Describes each workload for the planner, without importing torch."""

from dataclasses import dataclass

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
    needs_group: bool = False
    """Whether it needs a process group even at one rank. Of a user's workload, a trial finds that out."""


def _loop(summary: str, *, needs_group: bool = False) -> WorkloadSpec:
    axes = ("batch_size", "num_classes", "model", "autocast", "loader", "padding", "batches")
    return WorkloadSpec(summary, CLASSIFIER_KINDS, axes, ("no-metric", "data-only"), needs_group=needs_group)


SPECS = {
    "metric-only": WorkloadSpec(
        "Seeded synthetic batches, already on the device, and nothing but the metric.",
        ALL_KINDS,
        ("batch_size", "num_classes", "dtype", "batches", "distinct_batches", "cold_cache"),
        ("plain-read",),
    ),
    "digits": WorkloadSpec(
        "A small network, trained on the spot, evaluated on held-out handwritten digits.",
        ALL_KINDS,
        ("batch_size", "loader", "padding"),
        ("no-metric", "data-only"),
        num_classes=10,
    ),
    "eval-loop": _loop("A forward pass on 32×32 images, then the update."),
    "train-loop": _loop(
        "A DistributedDataParallel training step on 32×32 images, then the update.", needs_group=True
    ),
    "ignite-engine": _loop("The evaluation loop in an ignite Engine, for two epochs."),
    "predictions": WorkloadSpec(
        "Your model's saved predictions, read from a file.",
        ALL_KINDS,
        ("batch_size", "padding", "predictions"),
        (),
    ),
    OWN_BATCHES: WorkloadSpec(
        "The batches that a plug-in gives with @mb.batches.", (*ALL_KINDS, OWN.name), ("batches",), ()
    ),
}

USER_SPEC = WorkloadSpec(
    "Your own model and data.",
    ALL_KINDS,
    ("batch_size", "num_classes", "dtype", "autocast", "batches"),
    ("no-metric",),
)

VARIED_BATCHES = 3
"""A case that repeats one batch is also verified on this many distinct ones."""

_FLOAT_BYTES = {"float64": 8, "float16": 2, "bfloat16": 2}
_IMAGE_BYTES = 3 * 32 * 32
# What a forward pass holds for one image. Training keeps about four times as much for the backward pass.
_ACTIVATION_BYTES = {"small": 32 << 10, "resnet18": 1 << 20}


def always_in_group(case: Case) -> bool:
    """Tell whether the case needs a process group whatever its implementations do."""
    return case.world_size > 1 or SPECS.get(case.workload, USER_SPEC).needs_group


def estimated_bytes(case: Case, kind: str) -> int:
    """Estimate the peak memory of one rank for a case's data. A user's own data and model count as 0."""
    if kind not in INPUT_KINDS:
        return 0
    batch_size, batches = case.batch_size or 0, case.batches or 0
    batch_floats = batch_size * INPUT_KINDS[kind].row_size(case.num_classes)
    float_bytes = _FLOAT_BYTES.get(case.dtype or "", 4)
    # Rank 0 joins all ranks' rows for the reference, which widens them or makes temporaries of their size.
    joined = case.world_size * batches * batch_floats * (max(float_bytes, 4) + 8)
    if case.workload == "metric-only":
        # Each distinct batch is held twice, so that a change to it shows.
        return joined + 2 * max(case.distinct_batches or 1, VARIED_BATCHES) * batch_floats * float_bytes
    if case.model is None:
        return 0
    activations = batch_size * _ACTIVATION_BYTES[case.model] * (4 if case.workload == "train-loop" else 1)
    return joined + activations + 2 * batches * (batch_size * _IMAGE_BYTES + batch_floats * float_bytes)
