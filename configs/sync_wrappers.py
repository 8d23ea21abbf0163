"""One confusion matrix, merged by a plain torch.distributed call or by ignite.distributed's wrapper of it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ignite.distributed as idist
import torch
import torch.distributed as dist
from torch import Tensor

import metricbench as mb


class ConfusionMatrix:
    def __init__(self, merge: Callable[[Tensor], Any], ctx: mb.Context) -> None:
        self.merge = merge if ctx.world_size > 1 else torch.clone
        self.classes = ctx.params["num_classes"]
        self.counts = torch.zeros(self.classes, self.classes, dtype=torch.int64, device=ctx.device)

    def reset(self) -> None:
        self.counts.zero_()

    def update(self, preds: Tensor, target: Tensor) -> None:
        cells = target.long() * self.classes + preds.argmax(1)
        self.counts.view(-1).scatter_add_(0, cells, torch.ones_like(cells))

    def compute(self) -> Any:
        return self.merge(self.counts)


def torch_all_reduce(counts: Tensor) -> Tensor:
    total = counts.clone()
    dist.all_reduce(total)
    return total


def idist_all_reduce(counts: Tensor) -> Any:
    return idist.all_reduce(counts.clone())


def torch_all_gather(counts: Tensor) -> Tensor:
    stacked = counts.new_empty(dist.get_world_size(), *counts.shape)
    dist.all_gather(list(stacked), counts)
    return stacked.sum(0)


def idist_all_gather(counts: Tensor) -> Tensor:
    stacked: Any = idist.all_gather(counts.unsqueeze(0))
    return torch.sum(stacked, 0)


def torch_broadcast(counts: Tensor) -> Tensor:
    total = _on_first_rank(counts)
    dist.broadcast(total, 0)
    return total


def idist_broadcast(counts: Tensor) -> Any:
    return idist.broadcast(_on_first_rank(counts), 0)


def _on_first_rank(counts: Tensor) -> Tensor:
    total = counts.clone()
    dist.reduce(total, 0)
    return total


for _merge in (
    torch_all_reduce,
    idist_all_reduce,
    torch_all_gather,
    idist_all_gather,
    torch_broadcast,
    idist_broadcast,
):
    _name = _merge.__name__.replace("_", "-")
    mb.implementation("confusion_matrix", name=_name)(partial(ConfusionMatrix, _merge))
