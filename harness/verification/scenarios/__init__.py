"""The scenarios. Each is a function that yields program builders, or nothing where it does not apply.

    def compute_twice(context):
        yield context.builder().update().compute().compute()

A scenario knows no input kind: it asks the kind for rows and for perturbations of them, by name. The
scenarios can be listed without importing torch.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any
from zlib import crc32

import numpy as np

from ...catalog import Definition
from ...inputs.own import OwnBatches
from ..program import Program
from . import gpu, lifecycle, shards, sizes, tensors, values
from .builder import Builders, NotTried, ScenarioContext
from .own import OwnContext, count_mixtures

_DEALS = 24

# From the mildest on: of several scenarios that fail for one cause, the first gives the cause its name.
# Those most likely to take their ranks down come last, where nothing needs the ranks any more.
_SCENARIOS: dict[str, Callable[[ScenarioContext], Builders]] = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        shards.even,
        shards.subgroup,
        lifecycle.compute_twice,
        lifecycle.update_after_compute,
        lifecycle.reset,
        lifecycle.two_instances,
        lifecycle.back_to_back,
        shards.no_group,
        shards.equal_shards,
        lifecycle.forward,
        values.ties,
        values.absent_class,
        shards.rebatched,
        shards.uneven_rows,
        shards.uneven_batches,
        shards.single_row,
        shards.sorted_rows,
        values.perfect,
        values.zeros,
        values.negative,
        values.offset,
        values.tiny_scale,
        values.large_scale,
        values.nan,
        values.infinite,
        values.integers,
        values.sentinels,
        values.ignored_labels,
        tensors.float16,
        tensors.bfloat16,
        values.confident,
        tensors.float64,
        tensors.reused_buffer,
        tensors.strided,
        tensors.requires_grad,
        tensors.inference_mode,
        tensors.autocast,
        gpu.busy_device,
        lifecycle.after_exception,
        lifecycle.checkpoint,
        lifecycle.copied,
        lifecycle.cast,
        sizes.two_classes,
        sizes.many_classes,
        sizes.odd_sizes,
        sizes.shapes,
        sizes.large_batch,
        sizes.many_batches,
        sizes.long_stream,
        shards.empty_rank,
        shards.empty_batch,
        lifecycle.one_rank_updates,
        lifecycle.random,
        gpu.nccl_rules,
    )
}

__all__ = ["AT_MORE_RANKS", "NAMES", "QUICK", "SUMMARIES", "NotTried", "own_programs", "programs"]

NAMES = tuple(_SCENARIOS)
SUMMARIES = {name: scenario.__doc__ or "" for name, scenario in _SCENARIOS.items()}
QUICK = (
    "even",
    "compute-twice",
    "update-after-compute",
    "reset",
    "no-group",
    "forward",
    "ties",
    "rebatched",
    "uneven-rows",
    "uneven-batches",
    "offset",
    "float16",
    "shapes",
    "empty-rank",
    "one-rank-updates",
)
AT_MORE_RANKS = ("even", "uneven-rows", "empty-rank")
"""The scenarios that also run at one larger world size, where the user has chosen none."""


def programs(
    name: str,
    definition: Definition,
    params: Mapping[str, Any],
    world_size: int,
    *,
    smallest: bool,
    seed: int,
    shipped: bool = False,
) -> Iterator[Program]:
    """Draw the scenario's programs one by one. Every implementation of a metric gets the same rows."""
    rng = np.random.default_rng([seed, crc32(name.encode()), world_size])
    context = ScenarioContext(definition, params, world_size, smallest, rng, shipped=shipped)
    return (builder.program() for builder in _SCENARIOS[name](context))


def own_programs(
    name: str,
    definition: Definition,
    params: Mapping[str, Any],
    own: OwnBatches,
    world_size: int,
    *,
    seed: int,
) -> list[Program]:
    """Return the scenario's programs on the user's batches. Raise `NotTried` if those cannot make it."""
    scenario = _SCENARIOS[name]
    needs_kind = scenario.__module__ in (values.__name__, sizes.__name__) or scenario is shards.sorted_rows
    if needs_kind and scenario not in (values.ignored_labels, sizes.many_batches):
        raise NotTried("it cannot be cut from your batches, and needs a metric that names its `inputs`")
    rng = np.random.default_rng([seed, crc32(name.encode()), world_size])
    start = 0 if name == "even" else int(rng.integers(len(own.batches)))
    context = OwnContext(definition, own.params(definition.kind, params), world_size, False, rng, own, start)
    # A batch that counts as one row cannot be resampled, so only the way of dealing makes ranks differ.
    redeal = any(len(rows) == 1 for rows in own.batches) and scenario.__module__ not in (
        tensors.__name__,
        gpu.__name__,
    )
    deals = ([builder.program() for builder in scenario(context)] for _ in range(_DEALS if redeal else 1))
    return max(deals, key=count_mixtures)
