"""Metrics as a user of XLA writes them: two that are right and quick, and one for each fault or cost."""

import torch
import torch.distributed as dist

import metricbench as mb


@mb.implementation("mae", name="right")
class Right:
    def __init__(self, ctx):
        self.device = ctx.device
        self.reset()

    def reset(self):
        self.errors = self.rows = torch.zeros((), dtype=torch.float64, device=self.device)

    def update(self, preds, target):
        self.errors = self.errors + self.error_of(preds.double() - target.double())
        self.rows = self.rows + len(target)

    def error_of(self, differences):
        return differences.abs().sum()

    def merged(self, sums):
        if dist.is_initialized():
            dist.all_reduce(sums)
        return sums

    def compute(self):
        errors, rows = self.merged(torch.stack([self.errors, self.rows]))
        return errors / rows


@mb.implementation("mae", name="through-xm")
class ThroughXm(Right):
    def merged(self, sums):
        import torch_xla.core.xla_model as xm

        return xm.all_reduce(xm.REDUCE_SUM, sums)


@mb.implementation("mae", name="needs-a-tpu")
class NeedsATpu(Right):
    def merged(self, sums):
        import torch_xla.core.xla_model as xm

        return xm.all_to_all(sums.repeat(2, 1), 0, 0, 2).sum(0)


@mb.implementation("mae", name="unmerged")
class Unmerged(Right):
    def merged(self, sums):
        return sums


@mb.implementation("mae", name="hangs")
class Hangs(Right):
    def compute(self):
        return super().compute() if self.rows else torch.nan


@mb.implementation("mae", name="reads")
class Reads(Right):
    def error_of(self, differences):
        return differences.abs().sum().item()


@mb.implementation("mae", name="masks")
class Masks(Right):
    def error_of(self, differences):
        return 2 * differences[differences > 0].sum() - differences.sum()


@mb.implementation("mae", name="grows")
class Grows(Right):
    def reset(self):
        super().reset()
        self.kept = torch.zeros(1, dtype=torch.float64, device=self.device)

    def error_of(self, differences):
        self.kept = torch.cat([self.kept, differences])
        return super().error_of(differences)


@mb.workload("short-last-batch", inputs="regression")
def short_last_batch(ctx):
    """Its rows are drawn on the device, and its short batch comes after those that a profile replays."""
    sizes = [16] * 24 + [5]
    return lambda: (tuple(torch.rand(size, device=ctx.device) for _ in range(2)) for size in sizes)
