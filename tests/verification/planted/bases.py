"""Sound metrics, into which the plug-ins beside this file plant one fault each."""

import re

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
        self.sums = torch.zeros(self.width, dtype=self.dtype, device=self.ctx.device)

    def update(self, *batch):
        terms = [torch.as_tensor(x).to(self.ctx.device, self.dtype) for x in self.terms(*batch)]
        self.sums += torch.stack(terms).detach()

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


class Module(Sums, torch.nn.Module):
    """Sound: offers `forward()`, which refuses a single row, and `state_dict()`. It ignores casts."""

    def __init__(self, ctx):
        torch.nn.Module.__init__(self)
        self.register_buffer("sums", None)
        super().__init__(ctx)

    def forward(self, preds, target):
        if len(target) < 2:
            raise ValueError("needs two rows")
        self.update(preds, target)
        return self.formula(*self.terms(preds, target))

    def _apply(self, *_):
        return self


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
