"""A plug-in of `mse` implementations, each with one behaviour that a profile must show."""

import os
import sys
import time
from collections import deque

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

import metricbench as mb


def planted(name, **options):
    return mb.implementation("mse", name=name, **options)


@planted("on-device")
class OnDevice:
    def __init__(self, ctx):
        self.ctx = ctx
        self.reset()

    def reset(self):
        self.sums = torch.zeros(2, dtype=torch.float64, device=self.ctx.device)
        self.updates = 0

    def update(self, preds, target):
        self.updates += 1
        errors = (preds - target).square()
        self.sums.add_(torch.stack([errors.sum(), torch.ones_like(errors).sum()]))
        self.habit(errors)

    def habit(self, errors):
        pass

    def compute(self):
        sums = self.sums.clone()
        dist.all_reduce(sums)
        return sums[0] / sums[1]


@planted("item")
@planted("item-on-cpu-only", devices="cpu")
@planted("item-on-gpu-only", devices="cuda")
class Item(OnDevice):
    def habit(self, errors):
        self.last = errors.max().item()


@planted("checks-first-batch")
class ChecksFirstBatch(OnDevice):
    def habit(self, errors):
        if self.updates == 1:
            assert errors.isfinite().all()


@planted("logs-on-last-rank")
class LogsOnLastRank(OnDevice):
    def habit(self, errors):
        if self.ctx.rank == self.ctx.world_size - 1 and self.updates % 5 == 0:
            errors.tolist()


@planted("numpy")
class Numpy(OnDevice):
    def habit(self, errors):
        errors.numpy()


@planted("chatty")
class Chatty(OnDevice):
    def habit(self, errors):
        dist.all_reduce(errors.sum())

    def compute(self):
        dist.barrier()
        dist.all_gather_object([None] * self.ctx.world_size, "x")
        functional.all_reduce(torch.ones(100), "sum", dist.group.WORLD).wait()
        dist.group.WORLD.broadcast(torch.ones(5), 0).wait()
        return super().compute()


@planted("keeps-rows")
class KeepsRows(OnDevice):
    def reset(self):
        super().reset()
        self.kept = []

    def update(self, preds, target):
        self.kept.append(preds)
        super().update(preds, target)


@planted("bounded")
class Bounded(OnDevice):
    def reset(self):
        super().reset()
        self.worst, self.recent, self.huge = torch.empty(0), deque(maxlen=100), 1

    def habit(self, errors):
        self.worst = torch.cat([self.worst, errors.cpu()]).sort(descending=True).values[:2000].clone()
        self.recent.append(len(errors))
        self.huge *= 1000


@planted("wasteful")
class Wasteful(OnDevice):
    def habit(self, errors):
        torch.empty(3 << 20, dtype=torch.uint8)
        np.ones(1 << 20, dtype=np.uint8)


@planted("dies-late")
class DiesLate(OnDevice):
    def habit(self, errors):
        if self.updates > 100:
            os._exit(3)


@planted("leaves-a-tensor-to-gloo")
class LeavesATensorToGloo(OnDevice):
    def compute(self):
        """Returns while gloo's thread waits for the GIL, to free the tensor."""
        value = super().compute()
        sys.setswitchinterval(1)
        dist.all_reduce(torch.zeros(2), async_op=True)
        deadline = time.monotonic() + 0.1
        while time.monotonic() < deadline:
            pass
        return value


@planted("never-builds")
def never_builds(ctx):
    raise OSError("no licence")


@mb.workload("first-rank-only", inputs="regression")
def first_rank_only(ctx):
    def one_pass():
        for _ in range(3 if ctx.rank == 0 else 0):
            preds = torch.rand(8, device=ctx.device)
            preds.sum().item()
            yield preds, preds + 1

    return one_pass
