"""Faults in merging the ranks' states."""

import torch
import torch.distributed as dist
from bases import Rows, Sums, planted

import metricbench as mb


@planted("mse")
class NeverMerges(Sums):
    def merged(self):
        return self.sums


@planted("mse")
class RankZeroOnly(Sums):
    def merged(self):
        sums = self.sums.clone()
        dist.reduce(sums, 0)
        return sums if self.ctx.rank == 0 else self.sums


@planted("mse")
class MeanOfRanks(Sums):
    def compute(self):
        mean = self.formula(*self.sums)
        dist.all_reduce(mean)
        return mean / self.ctx.world_size


@planted("mse")
class MeanOfBatches(Sums):
    def terms(self, preds, target):
        return (preds.double() - target.double()).square().mean(), 1


@planted("manhattan_distance")
class MergesInPlace(Sums):
    def terms(self, preds, target):
        return (preds.double() - target.double()).abs().sum(), 0

    def compute(self):
        dist.all_reduce(self.sums)
        return self.sums[0].item()


@planted("mse", subgroups=True)
class IgnoresGroup(Sums):
    def merged(self):
        sums = self.sums.clone()
        dist.all_reduce(sums)
        return sums


@planted("mse")
class NeedsGroup(IgnoresGroup):
    pass


@planted("mse")
class MergesEveryUpdate(Sums):
    def terms(self, preds, target):
        terms = torch.tensor(super().terms(preds, target))
        dist.all_reduce(terms)
        return terms

    def merged(self):
        return self.sums


@planted("mse")
class LeavesEarly(Sums):
    def compute(self):
        return super().compute() if self.sums[1] else 0.0


@planted("mse")
class StrayCollective(Sums):
    def compute(self):
        value = super().compute()
        if self.ctx.rank == 0:
            self.pending = dist.all_reduce(torch.ones(1), async_op=True)
        return value


@planted("roc_auc")
class UnpaddedGather(Rows):
    def gathered(self):
        columns = [torch.cat(column) for column in zip(*self.batches, strict=True)]
        shards = [[torch.empty_like(column) for _ in range(self.ctx.world_size)] for column in columns]
        for column, parts in zip(columns, shards, strict=True):
            dist.all_gather(parts, column)
        return map(torch.cat, shards)


@planted("mse")
class RefusesAlone(Sums):
    def compute(self):
        if not self.sums[1]:
            raise mb.Unsupported("no rows here")
        return super().compute()


class Gathering(Sums):
    def merged(self):
        shards = [None] * self.ctx.world_size
        dist.all_gather_object(shards, tuple(self.sums.tolist()))
        return torch.tensor(list(self.kept(shards)), dtype=torch.float64).sum(0)


@planted("mse")
class DropsDuplicates(Gathering):
    kept = set


@planted("mse")
class FourRanksAtMost(Gathering):
    def kept(self, shards):
        return shards[:4]


@planted("mse")
class AveragesTheCount(Sums):
    def formula(self, total, rows):
        return (total / self.ctx.world_size) / (rows // self.ctx.world_size)


@planted("mse")
class MergesEveryHundredth(Sums):
    calls = 0

    def update(self, *batch):
        super().update(*batch)
        self.calls += 1
        if self.calls % 100 == 0:
            self.merged()
