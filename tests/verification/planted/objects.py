"""Faults in `forward()`, after an exception, and when the object is saved, copied or cast."""

import torch
from bases import Module, Sums, planted

planted("mse", subgroups=True)(Module)


@planted("mse")
class ForwardOverAllRanks(Module):
    """Sound: like torchmetrics' dist_sync_on_step."""

    def forward(self, *batch):
        super().forward(*batch)
        together = Sums(self.ctx)
        together.update(*batch)
        return together.compute()


@planted("mse")
class ForwardReturnsNothing(Module):
    """Sound."""

    def forward(self, *batch):
        self.update(*batch)


@planted("mse")
class ForwardForgets(Module):
    def forward(self, *batch):
        self.reset()
        return super().forward(*batch)


@planted("mse")
class ForwardGivesRunningValue(Module):
    def forward(self, *batch):
        self.update(*batch)
        return self.formula(*self.sums)


@planted("mse")
class ForwardKeepsItsOwnSums(Module):
    """Right with `forward()` alone, and with `update()` alone."""

    def reset(self):
        super().reset()
        self.kept = 0

    def forward(self, *batch):
        value = super().forward(*batch)
        self.kept = self.kept + torch.tensor(self.terms(*batch))
        self.sums = self.kept.clone()
        return value


@planted("mse")
class ForwardSetsStateAside(Module):
    def forward(self, *batch):
        earlier = self.sums
        self.reset()
        value = super().forward(*batch)
        self.sums += earlier
        return value


@planted("mse")
class ResetsOnBadInput(Sums):
    def update(self, preds, target):
        if preds.shape != target.shape:
            self.reset()
            raise ValueError("the shapes differ")
        super().update(preds, target)


@planted("mse")
class ComputeLeavesFlagSet(Sums):
    busy = False

    def compute(self):
        assert not self.busy, "already computing"
        self.busy, (total, rows) = True, self.merged()
        if rows < 2:
            raise ValueError("needs two rows")
        self.busy = False
        return total / rows


@planted("mse")
class SavesHalf(Sums):
    def state_dict(self):
        return {"total": self.sums[0]}

    def load_state_dict(self, state):
        self.sums[0] = state["total"]


@planted("mse")
class CopySharesUpdate(Sums):
    def __init__(self, ctx):
        super().__init__(ctx)
        self.update = lambda *batch: Sums.update(self, *batch)


@planted("mse")
class PickleSeparatesView(Sums):
    """A deep copy keeps a view on its tensor, and pickle does not."""

    def reset(self):
        super().reset()
        self.view = self.sums[:]

    def update(self, *batch):
        self.view += torch.tensor(self.terms(*batch))


@planted("mse")
class StateFollowsCast(Module):
    _apply = torch.nn.Module._apply
