"""The scenarios. Each is a function that yields program builders, or nothing where it does not apply.

    @scenario(quick=True)
    def compute_twice(context):
        yield context.builder().update().compute().compute()

A scenario knows no input kind: it asks the kind for rows and for perturbations of them, by name. A source
runs it on drawn rows or on the user's own batches. The scenarios can be listed without importing torch.
"""

from . import lifecycle, shards, sizes, tensors, values
from .builder import NotTried, Scenario
from .sources import DrawnSource, OwnSource

__all__ = ["NAMES", "SCENARIOS", "DrawnSource", "NotTried", "OwnSource", "Scenario"]

# From the mildest on: of several scenarios that fail for one cause, the first gives the cause its name.
# Those most likely to take their ranks down come last, where nothing needs the ranks any more.
SCENARIOS = {
    scenario.name: scenario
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
        shards.lone_row,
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
        values.bools,
        values.sentinels,
        values.ignored_labels,
        values.empty_rows,
        values.white_space,
        values.unicode,
        values.crowds,
        values.given_areas,
        tensors.float16,
        tensors.bfloat16,
        values.confident,
        tensors.float64,
        tensors.reused_buffer,
        tensors.strided,
        tensors.requires_grad,
        tensors.inference_mode,
        tensors.autocast,
        tensors.busy_device,
        lifecycle.after_exception,
        lifecycle.checkpoint,
        lifecycle.copied,
        lifecycle.cast,
        sizes.two_classes,
        sizes.many_classes,
        sizes.odd_sizes,
        sizes.shapes,
        sizes.long_rows,
        sizes.large_batch,
        sizes.many_batches,
        sizes.long_stream,
        shards.empty_rank,
        shards.empty_batch,
        lifecycle.one_rank_updates,
        lifecycle.random,
        tensors.nccl_rules,
    )
}

NAMES = tuple(SCENARIOS)
