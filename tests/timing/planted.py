"""A plug-in of MSE implementations, each with one known habit."""

import gc
import os
import signal
import time

import torch
import torch.distributed as dist

import metricbench as mb

EVENTS = []
"""What the spies of this process saw."""
DISTURBED = set()
BUILT = []


def planted(name):
    return mb.implementation("mse", name=name)


class Sound:
    def __init__(self, ctx):
        self.rank = ctx.rank
        self.computes = 0
        self.reset()

    def reset(self):
        self.state = torch.zeros(2, dtype=torch.float64)

    def update(self, preds, target):
        self.state += torch.tensor([(preds.double() - target).square().sum().item(), len(preds)])

    def compute(self):
        self.computes += 1
        merged = self.state.clone()
        dist.all_reduce(merged)
        return merged[0] / merged[1] + len(DISTURBED - {type(self)})


planted("sound")(Sound)
planted("also-sound")(Sound)


@planted("local")
class Local(Sound):
    def compute(self):
        return self.state[0] / self.state[1]


@planted("wrong-on-rank-1")
class WrongOnRank1(Sound):
    def compute(self):
        return super().compute() * (1 + self.rank)


@planted("last-batch-only")
class LastBatchOnly(Sound):
    def update(self, preds, target):
        self.reset()
        super().update(preds, target)


@planted("never-resets")
class NeverResets(Sound):
    def reset(self):
        if not self.computes:
            super().reset()


@planted("hangs")
class Hangs(Sound):
    def compute(self):
        return super().compute() if self.rank == 0 else 0.0


@planted("crashes")
class Crashes(Sound):
    def update(self, preds, target):
        if self.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)


@planted("raises")
class Raises(Sound):
    def update(self, preds, target):
        raise ArithmeticError("planted")


@planted("declines")
def declines(ctx):
    raise mb.Unsupported("not today")


@planted("declines-in-update")
class DeclinesInUpdate(Sound):
    def update(self, preds, target):
        raise mb.Unsupported("not these inputs")


@planted("declines-on-rank-0")
def declines_on_rank_0(ctx):
    return declines(ctx) if ctx.rank == 0 else Sound(ctx)


@planted("damages")
class Damages(Sound):
    """Right in value, and through NumPy, which no version counter sees."""

    def update(self, preds, target):
        super().update(preds, target)
        preds.numpy()[0] += 1
        target.numpy()[0] += 1


@planted("damages-in-compute")
class DamagesInCompute(Sound):
    def update(self, preds, target):
        super().update(preds, target)
        self.last = target

    def compute(self):
        self.last.add_(1)
        return super().compute()


@planted("keeps-references")
class KeepsReferences(Sound):
    def reset(self):
        self.kept = []

    def update(self, *batch):
        self.kept.append(batch)

    def compute(self):
        Sound.reset(self)
        for batch in self.kept:
            Sound.update(self, *batch)
        return super().compute()


@planted("wrong-late")
class WrongLate(Sound):
    def compute(self):
        return super().compute() + (self.computes == 4)


@planted("damages-late")
class DamagesLate(Sound):
    def update(self, preds, target):
        super().update(preds, target)
        self.last = target

    def compute(self):
        if self.computes == 3:
            self.last.add_(1)
        return super().compute()


@planted("wears-out")
class WearsOut(Sound):
    """Any object but the first in a process goes wrong late, so no case shows the fault by itself."""

    def __init__(self, ctx):
        super().__init__(ctx)
        BUILT.append(self)

    def compute(self):
        return super().compute() + (len(BUILT) > 1 and self.computes == 4)


@planted("disturbs")
class Disturbs(Sound):
    """Right itself, and makes the others in its process wrong."""

    def update(self, preds, target):
        DISTURBED.add(type(self))
        super().update(preds, target)


@planted("sleeps-on-rank-1")
class SleepsOnRank1(Sound):
    def update(self, preds, target):
        time.sleep(0.01 * self.rank)
        super().update(preds, target)


class Spy(Sound):
    def __init__(self, ctx, name):
        self.name = name
        EVENTS.append((name, "built"))
        super().__init__(ctx)

    def reset(self):
        EVENTS.append((self.name, "reset"))
        super().reset()

    def update(self, preds, target):
        EVENTS.append((self.name, "update", gc.isenabled(), torch.get_num_threads()))
        super().update(preds, target)

    def compute(self):
        EVENTS.append((self.name, "compute", gc.isenabled()))
        value = super().compute()
        torch.set_num_threads(2)
        return value


for letter in "abcd":
    planted(f"spy-{letter}")(lambda ctx, name=letter: Spy(ctx, name))
