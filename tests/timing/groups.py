"""A plug-in of implementations and workloads that differ in their need of a process group."""

import os
from pathlib import Path

import torch
import torch.distributed as dist

import metricbench as mb


def planted(name):
    return mb.implementation("mse", name=name)


@planted("adapts")
class Adapts:
    def __init__(self, ctx):
        self.computes = 0

    def reset(self):
        self.sums = torch.zeros(2, dtype=torch.float64)

    def update(self, preds, target):
        self.sums += torch.tensor([(preds.double() - target).square().sum().item(), len(preds)])

    def merges(self):
        return dist.is_initialized()

    def compute(self):
        self.computes += 1
        sums = self.sums.clone()
        if self.merges():
            dist.all_reduce(sums)
        return sums[0] / sums[1]


@planted("always-merges")
class AlwaysMerges(Adapts):
    def merges(self):
        return True


@planted("merges-late")
class MergesLate(Adapts):
    def merges(self):
        return self.computes == 4


@planted("asks")
def asks(ctx):
    if not dist.is_initialized():
        raise mb.Unsupported("needs torch.distributed")
    return Adapts(ctx)


@planted("starts-its-own")
def starts_its_own(ctx):
    if not dist.is_initialized():
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    return Adapts(ctx)


@planted("wrong-without")
class WrongWithout(Adapts):
    def compute(self):
        return super().compute() * (1 if dist.is_initialized() else 2)


@planted("wrong-within")
class WrongWithin(AlwaysMerges):
    def compute(self):
        return super().compute() * 2


@planted("raises-once")
def raises_once(ctx):
    if not (mark := Path("raised")).exists():
        mark.touch()
        raise ArithmeticError("only the first time")
    return Adapts(ctx)


@mb.workload("reads-its-rank", inputs="regression")
def reads_its_rank(ctx):
    batch = torch.rand(4) + int(os.environ["RANK"]), torch.rand(4)
    return lambda: [batch]
