"""What the planner needs to know of each workload. No torch here."""

from dataclasses import dataclass

from ..inputs.kinds import INPUT_KINDS
from ..store import Case, Role

ALL_KINDS = tuple(INPUT_KINDS)
CLASSIFIER_KINDS = ("classification", "probabilities", "ranking", "regression", "weighted")


@dataclass(frozen=True)
class WorkloadSpec:
    summary: str
    inputs: tuple[str, ...]
    """The kinds of input that it can feed."""
    axes: tuple[str, ...]
    """The settings that apply to it; the others are None in its cases."""
    baselines: tuple[Role, ...]
    num_classes: int | None = None
    """Set where the data fixes it."""


def _loop(summary: str) -> WorkloadSpec:
    axes = ("batch_size", "num_classes", "model", "autocast", "loader", "padding", "batches")
    return WorkloadSpec(summary, CLASSIFIER_KINDS, axes, ("no-metric", "data-only"))


SPECS = {
    "metric-only": WorkloadSpec(
        "Seeded synthetic batches, already on the device, and nothing but the metric.",
        ALL_KINDS,
        ("batch_size", "num_classes", "dtype", "batches", "distinct_batches"),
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
    "train-loop": _loop("A DistributedDataParallel training step on 32×32 images, then the update."),
    "ignite-engine": _loop("The evaluation loop in an ignite Engine, for two epochs."),
    "predictions": WorkloadSpec(
        "Your model's saved predictions, read from a file.",
        ALL_KINDS,
        ("batch_size", "padding", "predictions"),
        (),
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
_EXAMPLE_FLOATS = 1 + 2 * 8 * 8
# What a forward pass holds for one image. Training keeps about four times as much for the backward pass.
_ACTIVATION_BYTES = {"small": 32 << 10, "resnet18": 1 << 20}


def estimated_bytes(case: Case, kind: str) -> int:
    """Roughly the most that one rank holds for a case's data. A user's own data and model are not known."""
    batch_size, batches = case.batch_size or 0, case.batches or 0
    floats = _EXAMPLE_FLOATS if kind == "examples" else (case.num_classes or 1) + 1
    batch_floats = batch_size * floats
    float_bytes = _FLOAT_BYTES.get(case.dtype or "", 4)
    # Rank 0 joins all ranks' rows for the reference, which widens them or makes temporaries of their size.
    joined = case.world_size * batches * batch_floats * (max(float_bytes, 4) + 8)
    if case.workload == "metric-only":
        # Each distinct batch is held twice, so that damage shows.
        return joined + 2 * max(case.distinct_batches or 1, VARIED_BATCHES) * batch_floats * float_bytes
    if case.model is None:
        return 0
    activations = batch_size * _ACTIVATION_BYTES[case.model] * (4 if case.workload == "train-loop" else 1)
    return joined + activations + 2 * batches * (batch_size * _IMAGE_BYTES + batch_floats * float_bytes)
