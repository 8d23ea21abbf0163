"""Metrics as a user of Horovod writes them: one that is right, and one for each fault."""

import horovod.torch as hvd
import torch
import torch.distributed as dist

import metricbench as mb


@mb.implementation("mae", name="right", subgroups=True)
class Right:
    """It calls Horovod without asking whether there is a job, since a Horovod program always starts one."""

    def __init__(self, ctx):
        self.ranks = ctx.group or hvd.global_process_set
        self.reset()

    def reset(self):
        self.sums = torch.zeros(2, dtype=torch.float64)

    def update(self, preds, target):
        self.sums += torch.tensor([(preds.double() - target.double()).abs().sum(), target.numel()])

    def merged(self):
        return hvd.allreduce(self.sums, op=hvd.Sum, process_set=self.ranks)

    def compute(self):
        errors, rows = self.merged()
        return errors / rows


@mb.implementation("mae", name="unmerged")
class Unmerged(Right):
    """It is right under torch.distributed."""

    def merged(self):
        sums = self.sums.clone()
        if dist.is_initialized():
            dist.all_reduce(sums)
        return sums


@mb.implementation("mae", name="hangs")
class Hangs(Right):
    def compute(self):
        return super().compute() if self.sums[1] else torch.nan


@mb.implementation("mae", name="leaves-one-behind")
class LeavesOneBehind(Right):
    def compute(self):
        value = super().compute()
        if hvd.size() > 1 and hvd.rank() == 0:
            hvd.allreduce_async(torch.zeros(1), op=hvd.Sum)
        return value


@mb.implementation("mae", name="ignores-its-set", subgroups=True)
class IgnoresItsSet(Right):
    def merged(self):
        return hvd.allreduce(self.sums, op=hvd.Sum)
