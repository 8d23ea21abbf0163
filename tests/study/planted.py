"""A plug-in: MSE, right once and then failing in each way that a run must survive."""

import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist

import metricbench as mb


@mb.implementation("mse", name="sound")
class Sound:
    def __init__(self, ctx):
        self.ctx = ctx
        self.reset()

    def reset(self):
        self.sums = torch.zeros(2, dtype=torch.float64)

    def update(self, preds, target):
        self.sums += torch.tensor([(preds.double() - target).square().sum(), len(target)])

    def compute(self):
        sums = self.sums.clone()
        if self.ctx.world_size > 1:
            dist.all_reduce(sums)
        return sums[0] / sums[1]


@mb.implementation("mse", name="local")
class Local(Sound):
    def compute(self):
        return self.sums[0] / self.sums[1]


@mb.implementation("mse", name="hangs")
class Hangs(Sound):
    def compute(self):
        if self.ctx.rank == self.ctx.world_size - 1:
            dist.barrier()
        return 0.0


def last_rank_does(name, action):
    class Failing(Sound):
        def compute(self):
            if self.ctx.rank == self.ctx.world_size - 1:
                action()
            return super().compute()

    mb.implementation("mse", name=name)(Failing)


last_rank_does("aborts", os.abort)
last_rank_does("exits", lambda: os._exit(0))
last_rank_does("raises", lambda: 1 / 0)
last_rank_does("floods", lambda: print("noise " * 1_000_000))
last_rank_does("hoards", lambda: torch.empty(1 << 50))


@mb.implementation("mse", name="stubborn")
class Stubborn(Sound):
    """While the folder `trap` exists, it signs in there and then spins, deaf to signals."""

    def compute(self):
        if self.ctx.world_size > 1 and Path("trap").is_dir():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
            Path("trap", str(os.getpid())).touch()
            while True:
                pass
        return super().compute()
