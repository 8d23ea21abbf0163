"""A plug-in of correct metrics, each in another of the styles that people write with torch.distributed."""

import random

import numpy as np
import torch
import torch.distributed as dist

import metricbench as mb


class Base:
    def __init__(self, ctx):
        self.ctx = ctx
        self.merging = ctx.world_size > 1
        self.reset()

    def zeros(self, *shape, **options):
        return torch.zeros(*shape, device=self.ctx.device, **options)


@mb.implementation("mse", name="all-reduce", subgroups=True)
class AllReduce(Base):
    """Arithmetic in float32, sums in float64."""

    def reset(self):
        self.total, self.rows = self.zeros((), dtype=torch.float64), self.zeros((), dtype=torch.int64)

    @torch.no_grad()
    def update(self, preds, target):
        self.total += (preds.float() - target.float()).square().sum()
        self.rows += len(target)

    def compute(self):
        total, rows = self.total.clone(), self.rows.clone()
        if self.merging:
            for work in [dist.all_reduce(x, group=self.ctx.group, async_op=True) for x in (total, rows)]:
                work.wait()
        return (total / rows).float()


@mb.implementation("f1", name="gather-objects", subgroups=True)
class GatherObjects(Base):
    """NumPy counts, and a softmax that changes no prediction."""

    def reset(self):
        self.counts = np.zeros((3, self.ctx.params["num_classes"]), dtype=np.int64)

    def update(self, scores, target):
        predicted, target = scores.float().softmax(1).argmax(1).cpu().numpy(), target.cpu().numpy()
        for row, classes in zip(self.counts, (target[predicted == target], predicted, target), strict=True):
            row += np.bincount(classes, minlength=len(row))

    def compute(self):
        counts = [self.counts] * self.ctx.world_size
        if self.merging:
            dist.all_gather_object(counts, self.counts, group=self.ctx.group)
        hits, predicted, true = sum(counts)
        seen = predicted + true > 0
        return float(np.mean(2 * hits[seen] / (predicted + true)[seen]))


@mb.implementation("max_absolute_error", name="reduce-and-broadcast")
class ReduceAndBroadcast(Base):
    """A float32 state, which a maximum can afford."""

    def reset(self):
        self.largest = self.zeros(())

    def update(self, preds, target):
        if len(target):
            self.largest = self.largest.maximum((preds.float() - target.float()).detach().abs().max())

    def compute(self):
        largest = self.largest.clone()
        if self.merging:
            dist.reduce(largest, 0, dist.ReduceOp.MAX)
            dist.broadcast(largest, 0)
        return largest


@mb.implementation("roc_auc", name="padded-gather", subgroups=True)
class PaddedGather(Base):
    """Every row in float32, and the trapezoid rule in float32."""

    def reset(self):
        self.batches = [self.zeros(0, 2)]

    def update(self, scores, labels):
        self.batches.append(torch.stack([scores.detach().float(), labels.float()], 1))

    def compute(self):
        rows = torch.cat(self.batches)
        if self.merging:
            lengths = [self.zeros((), dtype=torch.int64) for _ in range(self.ctx.world_size)]
            dist.all_gather(lengths, lengths[0] + len(rows), group=self.ctx.group)
            padded = torch.cat([rows, self.zeros(max(lengths) - len(rows), 2)])
            shards = [torch.empty_like(padded) for _ in lengths]
            dist.all_gather(shards, padded, group=self.ctx.group)
            rows = torch.cat([shard[:length] for shard, length in zip(shards, lengths, strict=True)])
        scores, labels = rows[rows[:, 0].argsort(descending=True)].T.cpu()
        last = torch.cat([scores[1:] != scores[:-1], torch.tensor([True])])
        found, mistaken = (torch.cat([torch.zeros(1), x.cumsum(0)[last]]) for x in (labels, 1 - labels))
        return torch.trapezoid(found / found[-1], mistaken / mistaken[-1])


@mb.implementation("pearson", name="float32-moments")
class Float32Moments(Base):
    """Centred moments, merged pairwise. Stable, but float32 all the same: only `long-stream` is beyond it."""

    def reset(self):
        self.moments = 0, torch.zeros(2), torch.zeros(2, 2)

    def update(self, preds, target):
        if len(target):
            rows = torch.stack([preds, target]).detach().float().cpu()
            centred = rows - rows.mean(1, keepdim=True)
            batch = len(target), rows.mean(1), (centred[:, None] * centred).sum(2)
            self.moments = self.merge(self.moments, batch)

    @staticmethod
    def merge(first, second):
        (n, mean, products), (m, other_mean, other_products) = first, second
        step, share = other_mean - mean, m / max(n + m, 1)
        return n + m, mean + step * share, products + other_products + step[:, None] * step * (n * share)

    def compute(self):
        shards = [self.moments] * self.ctx.world_size
        if self.merging:
            dist.all_gather_object(shards, self.moments)
        while len(shards) > 1:
            shards.append(self.merge(shards.pop(), shards.pop()))
        products = shards[0][2]
        return products[0, 1] / products[0, 0].sqrt() / products[1, 1].sqrt()


@mb.implementation("mse", name="declines-half")
class DeclinesHalf(AllReduce):
    def update(self, preds, target):
        if preds.dtype == torch.float16:
            raise mb.Unsupported("no half\nprecision")
        super().update(preds, target)


@mb.implementation("mse", name="draws-numbers")
class DrawsNumbers(AllReduce):
    """Seeds once where it is built, draws from every generator, and undoes what else it changes."""

    def __init__(self, ctx):
        torch.manual_seed(0)
        super().__init__(ctx)

    def update(self, preds, target):
        torch.rand(700), np.random.random(700), random.random()  # noqa: NPY002
        with torch.random.fork_rng(devices=[]), np.errstate(all="ignore"):
            torch.manual_seed(0)
            super().update(preds, target)


@mb.implementation("mse", name="compensated")
class Compensated(AllReduce):
    """Kahan's sum, which turns an infinity into NaN. It takes no integers, and says so."""

    def reset(self):
        super().reset()
        self.lost = 0.0

    def update(self, preds, target):
        if not preds.is_floating_point():
            raise TypeError("give floats")
        term = (preds.double() - target.double()).square().sum().item() - self.lost
        self.lost = float(self.total + term - self.total - term)
        self.total += term
        self.rows += len(target)
