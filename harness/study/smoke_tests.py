"""Tries a process group or an implementation once, on a rank, for `metricbench doctor`."""

import numpy as np
import torch
import torch.distributed as dist

from ..errors import Unsupported
from ..inputs.batch import call
from ..inputs.tensors import draw_batch, to_tensors
from ..launch import Rank
from ..plugins.building import build, choose_sync, context
from ..plugins.own_batches import load_batches
from ..plugins.registry import REGISTRY, find_definition, find_implementation


def try_collectives(rank: Rank) -> str | None:
    """Run the common collectives and return the transport. NCCL picks a route by their kind and size."""
    for size in (1, 1 << 20):
        rank.note(f"collectives of {size} numbers")
        total = rank.backend.version_of(sum_after_collectives)(torch.ones(size, device=rank.device))
        if not bool((total == rank.world_size).all()):
            raise RuntimeError("an all-reduce gave a wrong sum")
    return rank.transport


def sum_after_collectives(tensor: torch.Tensor) -> torch.Tensor:
    dist.broadcast(tensor, 0)
    dist.all_gather([torch.empty_like(tensor) for _ in range(dist.get_world_size())], tensor)
    dist.all_reduce(tensor)
    return tensor


def try_implementation(rank: Rank, metric: str, impl: str) -> str | None:
    """Update and compute once. Return why the implementation is skipped, or None if it ran."""
    definition, entry = find_definition(metric), find_implementation(metric, impl)
    kind = definition.kind
    params = definition.resolve({"num_classes": 10} if kind.has_classes else {})
    try:
        if not kind.columns and metric not in REGISTRY.batches:
            raise Unsupported("takes its batches from your workload, which doctor does not run. Use verify.")
        made = build(entry, context(rank.device, params, sync=choose_sync(entry, None)))
        made.reset()
        if kind.columns:
            rng, shape = np.random.default_rng(0), definition.usual_shape
            made.update(*draw_batch(kind, rng, (64, *shape), params, "float32", rank.device))
        for rows in () if kind.columns else load_batches(metric, 0).batches:
            call(made.update, to_tensors(rows.expand(), None, rank.device))
        made.compute()
    except Unsupported as reason:
        return str(reason)
    return None
