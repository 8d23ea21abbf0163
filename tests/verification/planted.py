"""A plug-in of metrics with one fault each, of the kinds that people really write."""

import collections
import ctypes
import os
import re
import sys
from typing import ClassVar

import torch
import torch.distributed as dist

import metricbench as mb


def planted(metric, **options):
    """Registers a class under its name in kebab case."""

    def register(cls):
        name = re.sub(r"(?<!^)(?=[A-Z])", "-", cls.__name__).lower()
        return mb.implementation(metric, name=name, **options)(cls)

    return register


class Sums:
    """Sound: a vector of sums, merged by one all-reduce. As it stands, a mean squared error."""

    width = 2
    dtype = torch.float64

    def __init__(self, ctx):
        self.ctx = ctx
        self.reset()

    def reset(self):
        self.sums = torch.zeros(self.width, dtype=self.dtype)

    def update(self, *batch):
        self.sums += torch.stack([torch.as_tensor(x).to(self.dtype) for x in self.terms(*batch)]).detach()

    def terms(self, preds, target):
        return (preds.double() - target.double()).square().sum(), len(target)

    def merged(self):
        sums = self.sums.clone()
        if self.ctx.world_size > 1:
            dist.all_reduce(sums, group=self.ctx.group)
        return sums

    def compute(self):
        return self.formula(*self.merged())

    def formula(self, total, rows):
        return total / rows


class Accuracy(Sums):
    def terms(self, scores, target):
        return (self.predict(scores) == target).sum(), len(target)

    def predict(self, scores):
        return scores.argmax(1)


class Matrix(Sums):
    def reset(self):
        self.classes = self.ctx.params["num_classes"]
        self.sums = torch.zeros(self.classes, self.classes, dtype=torch.int64)

    def update(self, scores, target):
        cells = target * self.classes + scores.argmax(1)
        self.sums += cells.bincount(minlength=self.classes**2).view_as(self.sums)

    def compute(self):
        return self.merged()


class Rows:
    """Sound: keeps every row. As it stands, ROC AUC."""

    def __init__(self, ctx):
        self.ctx = ctx
        self.reset()

    def reset(self):
        self.batches = []

    def update(self, *batch):
        self.batches.append([x.detach().clone() for x in batch])

    def gathered(self):
        shards = [list(self.batches)] * self.ctx.world_size
        if self.ctx.world_size > 1:
            dist.all_gather_object(shards, list(self.batches))
        return [torch.cat(column) for column in zip(*(one for shard in shards for one in shard), strict=True)]

    def compute(self):
        return self.formula(*self.gathered())

    def formula(self, scores, labels):
        low, high = scores[labels == 0].sort().values, scores[labels == 1]
        twice = torch.searchsorted(low, high) + torch.searchsorted(low, high, right=True)
        return twice.sum().item() / (2 * len(low) * len(high))


# Merging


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


# Lifecycle


@planted("mse")
class CachesForEver(Sums):
    value = None

    def compute(self):
        if self.value is None:
            self.value = super().compute()
        return self.value


@planted("mse")
class CachesOnEachRank(CachesForEver):
    def update(self, *batch):
        self.value = None
        super().update(*batch)


@planted("mse")
class ResetsHalf(Sums):
    def reset(self):
        rows = self.sums[1] if hasattr(self, "sums") else 0
        super().reset()
        self.sums[1] = rows


@planted("mse")
class StateOnClass(Sums):
    sums = torch.zeros(2, dtype=torch.float64)

    def reset(self):
        self.sums.zero_()


@planted("accuracy")
class RemembersFirstWidth(Accuracy):
    widths: ClassVar = []

    def predict(self, scores):
        self.widths.append(scores.shape[1])
        return scores[:, : self.widths[0]].argmax(1)


@planted("confusion_matrix")
class ReturnsItsState(Matrix):
    def compute(self):
        return self.merged() if self.ctx.world_size > 1 else self.sums


@planted("confusion_matrix")
class ReturnsItsStateAlone(Matrix):
    def compute(self):
        return self.merged() if dist.is_initialized() else self.sums


@planted("mse")
class ReturnsVector(Sums):
    def compute(self):
        return super().compute()[None]


@planted("mse")
class ReturnsNothing(Sums):
    def compute(self):
        super().compute()


# Values


@planted("roc_auc")
class TiesLose(Rows):
    def formula(self, scores, labels):
        return (scores[labels == 1, None] > scores[labels == 0]).double().mean()


@planted("accuracy")
class AnyMaximumWins(Accuracy):
    def terms(self, scores, target):
        return (scores.gather(1, target[:, None])[:, 0] == scores.amax(1)).sum(), len(target)


@planted("recall")
class CountsAbsentClasses(Matrix):
    def compute(self):
        matrix = self.merged()
        return (matrix.diag() / matrix.sum(1).clamp(min=1)).mean()


@planted("confusion_matrix")
class SizedByLabels(Matrix):
    def update(self, scores, target):
        cells = target * (int(target.max()) + 1) + scores.argmax(1)
        self.sums += cells.bincount(minlength=self.classes**2).view_as(self.sums)


@planted("r2")
class RawMoments(Sums):
    width, dtype = 4, torch.float32

    def terms(self, preds, target):
        return (preds - target).square().sum(), target.sum(), target.square().sum(), len(target)

    def formula(self, residual, total, squares, rows):
        return 1 - residual / (squares - total**2 / rows)


@planted("mean_normalized_bias")
class EpsilonInDenominator(Sums):
    def terms(self, preds, target):
        return ((target - preds) / (target + 1e-8)).sum(), len(target)


@planted("rmse")
class RootOfLogarithm(Sums):
    def formula(self, total, rows):
        return (total / rows).clamp(min=1e-30).log().div(2).exp()


@planted("inception_score")
class LogarithmOfZero(Rows):
    def formula(self, rows):
        return (rows * (rows / rows.mean(0)).log()).sum(1).mean().exp()


@planted("worst_examples")
class StartsFromZeros(Rows):
    def formula(self, *columns):
        k = self.ctx.params["k"]
        columns = [torch.cat([x, x.new_zeros(k, *x.shape[1:])]) for x in columns]
        worst = columns[0].topk(k).indices
        return {name: x[worst] for name, x in zip(("loss", "image", "reconstruction"), columns, strict=True)}


@planted("accuracy")
class FiniteSentinel(Accuracy):
    def predict(self, scores):
        return scores.clamp(min=-1e9).argmax(1)


@planted("mse")
class HidesNan(Sums):
    def terms(self, preds, target):
        return (preds - target).square().nansum(), len(target)


# Tensors


@planted("mse")
class SumsInInputType(Sums):
    def terms(self, preds, target):
        return (preds - target).square().sum(), len(target)


@planted("mse")
class StateInInputType(SumsInInputType):
    def update(self, preds, target):
        super().update(preds, target)
        self.sums = self.sums.to(preds.dtype)


@planted("mse")
class AssumesFloat32(Sums):
    def terms(self, preds, target):
        return (preds - target).square() @ torch.ones(len(target)), len(target)


@planted("roc_auc")
class KeepsTheBuffer(Rows):
    def update(self, *batch):
        self.batches.append([x.detach() for x in batch])


@planted("mse")
class IgnoresStrides(Sums):
    def terms(self, preds, target):
        return super().terms(*(x.as_strided(x.shape, (1,)) for x in (preds, target)))


@planted("mse")
class KeepsTheGraph(Sums):
    def update(self, preds, target):
        total, rows = self.terms(preds, target)
        self.sums = self.sums + torch.stack([total, total.new_tensor(rows)])


@planted("mse")
class SubtractsInPlace(Sums):
    def terms(self, preds, target):
        return preds.sub_(target).square().sum(), len(target)


@planted("mse")
class InferenceTensorAsState(Sums):
    def update(self, preds, target):
        self.sums = self.sums + torch.tensor(self.terms(preds, target))

    def compute(self):
        self.sums.clamp_(min=0)
        return super().compute()


@planted("confusion_matrix")
class CountsByProduct(Matrix):
    def update(self, scores, target):
        one_hot = torch.eye(self.classes)
        self.sums += (one_hot[target].T @ one_hot[scores.argmax(1)]).long()


# Sizes


@planted("accuracy")
class Squeezes(Accuracy):
    def predict(self, scores):
        return scores.squeeze().argmax(1)


@planted("max_absolute_error")
class MaximumOfNothing(Sums):
    def update(self, preds, target):
        self.sums[0] = self.sums[0].maximum((preds - target).abs().max())

    def compute(self):
        largest = self.sums[0].clone()
        dist.all_reduce(largest, dist.ReduceOp.MAX)
        return largest


@planted("accuracy")
class TwoColumnsAreBinary(Accuracy):
    def predict(self, scores):
        return scores[:, 1] > 0.5 if scores.shape[1] == 2 else scores.argmax(1)


@planted("accuracy")
class ClassInByte(Accuracy):
    def predict(self, scores):
        return scores.argmax(1).to(torch.uint8)


@planted("mse")
class DropsTheTail(Sums):
    def terms(self, preds, target):
        whole = len(target) // 8 * 8
        return super().terms(preds[:whole], target[:whole])[0], len(target)


@planted("accuracy")
class CountsInShort(Accuracy):
    def terms(self, scores, target):
        return (self.predict(scores) == target).sum(dtype=torch.int16), len(target)


@planted("roc_auc")
class KeepsWindow(Rows):
    def reset(self):
        self.batches = collections.deque(maxlen=1000)


@planted("accuracy")
class CountsInFloat32(Accuracy):
    dtype = torch.float32


@planted("recall")
class MissesInFloat32(Matrix):
    def update(self, scores, target):
        super().update(scores, target)
        self.sums = torch.where(
            torch.eye(self.classes, dtype=torch.bool), self.sums, self.sums.float().long()
        )

    def compute(self):
        matrix = self.merged().double()
        return (matrix.diag() / matrix.sum(1).clamp(min=1)).mean()


# Ways to die


@planted("mse")
class Segfaults(Sums):
    def compute(self):
        if self.ctx.rank == self.ctx.world_size - 1:
            print("about to read address zero", file=sys.stderr)
            ctypes.string_at(0)
        return super().compute()


@planted("mse")
class Exits(Sums):
    def update(self, *batch):
        os._exit(0)


@planted("mse")
class Spins(Sums):
    def compute(self):
        while True:
            pass


@planted("mse")
class RaisesCode(Sums):
    def compute(self):
        raise ValueError('"""\0\rinjected = 1\n# coding: rot13\ninjected = 2')
