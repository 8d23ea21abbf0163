"""A plug-in whose workloads repeat rows, and a metric that knows which row is the padding."""

import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from torchmetrics import MeanAbsoluteError

import metricbench as mb

ROWS = 21
PREDS, TARGET = torch.randn(2, ROWS, generator=torch.Generator().manual_seed(0))


def sampled(ctx):
    dataset = TensorDataset(PREDS, TARGET)
    sampler = DistributedSampler(dataset, ctx.world_size, ctx.rank, shuffle=False)
    return lambda: map(tuple, DataLoader(dataset, 4, sampler=sampler))


def by_hand(rows):
    return lambda ctx: lambda: [(PREDS[rows(ctx)], TARGET[rows(ctx)])]


mb.workload("sampled", inputs="regression")(sampled)
mb.workload("sampled-own")(sampled)
mb.workload("wrapped", inputs="regression")(by_hand(lambda ctx: torch.arange(22)[ctx.rank :: 2] % ROWS))
mb.workload("unsharded", inputs="regression")(by_hand(lambda ctx: slice(None)))
mb.workload("sharded", inputs="regression")(by_hand(lambda ctx: slice(ctx.rank, None, 2)))


@mb.workload("coarse", inputs="regression")
def coarse(ctx):
    return lambda: [(torch.randint(3, (50,)) / 2, torch.zeros(50))]


class Trimming(MeanAbsoluteError):
    """Takes no more than this many rows."""

    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def update(self, preds, target):
        left = self.rows - int(self.total)
        super().update(preds[:left], target[:left])


def share(ctx):
    return len(range(ctx.rank, ROWS, ctx.world_size)) if ctx.world_size > 1 else 100


for metric in ("mae", "own"):
    mb.implementation(metric, name="plain")(lambda ctx: MeanAbsoluteError())
    mb.implementation(metric, name="unpadding")(lambda ctx: Trimming(share(ctx)))
    mb.implementation(metric, name="overdoing")(lambda ctx: Trimming(share(ctx) - 1))
