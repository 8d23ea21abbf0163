"""The `digits` workload: small networks, trained at set-up and run on scikit-learn's handwritten digits."""

from collections.abc import Callable
from copy import deepcopy
from functools import cache

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from ..inputs import InputKind
from ..plugins.contract import Context
from ..store import Case
from .loops import Loop
from .models import seeded
from .shards import LabelledImages, shard

_SEED = 0
_PIXELS, _HIDDEN, _CLASSES = 64, 32, 10
_STEPS, _MOMENTUM = 60, 0.9


def digits(case: Case, kind: InputKind, ctx: Context) -> Loop:
    images, labels = _split(held_out=True)
    part = shard(len(labels), ctx, padding=bool(case.padding))
    data = LabelledImages(images[part.indices], labels[part.indices], part, case, ctx.device)
    model = deepcopy(_classifier() if kind.model == "classifier" else _autoencoder()).to(ctx.device)
    read = kind.readout(torch.arange(_CLASSES, device=ctx.device))
    if kind.model == "classifier":
        return Loop(data, lambda images, labels: read(model(images), labels))
    return Loop(data, lambda images, labels: read(model(images).view_as(images), images))


@cache
def _all_digits() -> tuple[Tensor, Tensor]:
    pixels, labels = load_digits(return_X_y=True)
    return torch.tensor(pixels / 16, dtype=torch.float32).view(-1, 1, 8, 8), torch.tensor(labels)


def _split(*, held_out: bool) -> tuple[Tensor, Tensor]:
    """Return the training or the held-out digits. 599 are held out, a prime, so shards are never even."""
    images, labels = _all_digits()
    chosen = (torch.arange(len(labels)) % 3 == 0) == held_out
    return images[chosen], labels[chosen]


@cache
def _classifier() -> nn.Module:
    # Unsmoothed, some probabilities round to 1; one error of exactly 0 makes GMRAE 0 whatever the rest are.
    return _train(
        _CLASSES, 0.3, lambda logits, _, labels: cross_entropy(logits, labels, label_smoothing=0.02)
    )


@cache
def _autoencoder() -> nn.Module:
    return _train(_PIXELS, 2.0, lambda made, images, labels: mse_loss(made, images.flatten(1)))


def _train(outputs: int, rate: float, loss: Callable[[Tensor, Tensor, Tensor], Tensor]) -> nn.Module:
    """Train by full-batch descent on the CPU, so that every rank arrives at the same weights.

    The update is spelled out because the first use of torch.optim imports the compiler, which takes many
    times as long as this training.
    """
    images, labels = _split(held_out=False)
    with seeded(_SEED):
        model = nn.Sequential(
            nn.Flatten(), nn.Linear(_PIXELS, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs)
        )
    weights = list(model.parameters())
    velocities = [torch.zeros_like(weight) for weight in weights]
    for _ in range(_STEPS):
        with torch.enable_grad():
            gradients = torch.autograd.grad(loss(model(images), images, labels), weights)
        for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
            weight.detach().sub_(velocity.mul_(_MOMENTUM).add_(gradient), alpha=rate)
    return model.requires_grad_(False)
