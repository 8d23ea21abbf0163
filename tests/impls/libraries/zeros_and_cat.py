"""A plug-in with the tempting, wrong way to keep the extreme examples in torchmetrics."""

import torch
from torchmetrics import Metric

import metricbench as mb

NAMES = ("loss", "image", "reconstruction")


class ZerosAndCat(Metric):
    """States of k zeros, reduced by "cat"."""

    def __init__(self, k, largest):
        super().__init__()
        self.k, self.largest = k, largest
        for name in NAMES:
            self.add_state(name, default=torch.zeros(k), dist_reduce_fx="cat")

    def update(self, *batch):
        states = [getattr(self, name) for name in NAMES]
        if states[1].ndim < batch[1].ndim:
            states[1:] = [payload.new_zeros(self.k, *payload.shape[1:]) for payload in batch[1:]]
        both = [torch.cat(pair) for pair in zip(states, batch, strict=True)]
        rows = both[0].topk(self.k, largest=self.largest).indices
        self.loss, self.image, self.reconstruction = (column[rows] for column in both)

    def compute(self):
        return {name: getattr(self, name) for name in NAMES}


@mb.implementation("worst_examples", name="zeros-and-cat")
def worst(ctx):
    return ZerosAndCat(ctx.params["k"], largest=True).to(ctx.device)


@mb.implementation("best_examples", name="zeros-and-cat")
def best(ctx):
    return ZerosAndCat(ctx.params["k"], largest=False).to(ctx.device)
