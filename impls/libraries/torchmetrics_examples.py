"""Implements the worst and best examples as a custom torchmetrics metric, since the library has none.

States of `zeros(k)` reduced by "cat" look right and are not: they come back stacked by rank, and the zeros
beat every real loss when the lowest are wanted.
"""

from typing import Any

import metricbench as mb

from .variants import torchmetrics


@torchmetrics("worst_examples")
def worst_examples(ctx: mb.Context) -> Any:
    return _extreme_examples(ctx, largest=True)


@torchmetrics("best_examples")
def best_examples(ctx: mb.Context) -> Any:
    return _extreme_examples(ctx, largest=False)


def _extreme_examples(ctx: mb.Context, largest: bool) -> Any:
    import torch
    from torchmetrics import Metric
    from torchmetrics.utilities import dim_zero_cat

    names = ("loss", "image", "reconstruction")

    def select(loss: Any, *payloads: Any) -> list[Any]:
        losses, rows = loss.topk(min(ctx.params["k"], len(loss)), largest=largest)
        return [losses, *(payload[rows] for payload in payloads)]

    class ExtremeExamples(Metric):
        """Each state is a list: empty at first, and then one tensor of at most k rows."""

        full_state_update = False

        def __init__(self) -> None:
            # A cached result would keep a rank out of the gather after only another has had new rows.
            super().__init__(process_group=ctx.group, dist_sync_fn=_gather_rows, compute_with_cache=False)
            for name in names:
                self.add_state(name, default=[], dist_reduce_fx="cat")
            self.shapes: dict[str, Any] = {}

        def update(self, loss: Any, image: Any, reconstruction: Any) -> None:
            states = [getattr(self, name) for name in names]
            rows = select(loss.reshape(-1), image, reconstruction)
            if states[0]:
                rows = select(*(torch.cat((*kept, new)) for kept, new in zip(states, rows, strict=True)))
            for state, kept in zip(states, rows, strict=True):
                state[:] = [kept]

        def compute(self) -> dict[str, Any]:
            rows = select(*(dim_zero_cat(getattr(self, name)) for name in names))
            self.shapes = {name: kept.shape for name, kept in zip(names, rows, strict=True)}
            return dict(zip(names, rows, strict=True))

        def _wrap_compute(self, compute: Any) -> Any:
            """Undo torchmetrics' making a scalar of a result with one element, such as one loss."""
            squeezed = super()._wrap_compute(compute)
            return lambda: {name: kept.reshape(self.shapes[name]) for name, kept in squeezed().items()}

    return ExtremeExamples().to(ctx.device)


def _gather_rows(rows: Any, group: Any = None) -> list[Any]:
    """Replace the default gather, which needs a dtype and ndim that a rank without rows cannot know."""
    import torch.distributed as dist

    gathered: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, rows.cpu(), group=group)
    return [part.to(rows.device) for part in gathered if len(part)]
