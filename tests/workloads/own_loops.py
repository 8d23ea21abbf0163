"""A plug-in of workloads as users write them, the faulty ones included."""

import itertools
import os
import signal

import torch

import metricbench as mb


def regression(name):
    return mb.workload(name, inputs="regression")


def rows(count=4):
    return torch.rand(count), torch.rand(count)


@regression("reused")
def reused(ctx):
    buffers = rows()

    def one_pass():
        for _ in range(3):
            yield [buffer.uniform_() for buffer in buffers]

    return one_pass


@regression("stored")
def stored(ctx):
    batches = [rows(), rows()]
    return lambda: batches


@regression("drifting")
def drifting(ctx):
    """Other rows in every pass, from a model with gradients on; rank 0 has no batch at all."""
    generator = torch.Generator().manual_seed(ctx.rank)
    model = torch.nn.Linear(1, 1)

    def one_pass():
        for size in range(1, 1 + 3 * ctx.rank):
            features = torch.rand(size, 1, generator=generator)
            yield model(features)[:, 0], features[:, 0]

    return one_pass


@regression("settings")
def settings(ctx):
    dtype = getattr(torch, ctx.params["dtype"])
    batch = (
        torch.full((ctx.params["batch_size"],), 3, dtype=dtype),
        torch.ones(ctx.params["batch_size"], dtype=dtype),
    )
    return lambda: [batch] * ctx.params["batches"]


@regression("generator")
def generator(ctx):
    yield rows()


@regression("spent")
def spent(ctx):
    batches = iter([rows()])
    return lambda: batches


@regression("tires")
def tires(ctx):
    passes = itertools.count()
    return lambda: [rows()] if next(passes) < 5 else 1 / 0


@regression("dies")
def dies(ctx):
    return lambda: os.kill(os.getpid(), signal.SIGKILL)


@regression("ragged")
def ragged(ctx):
    return lambda: [rows(), (torch.rand(4, 2), torch.rand(4, 2))]


@mb.workload("three-classes", inputs="classification")
def three_classes(ctx):
    return lambda: [(torch.rand(4, 3), torch.tensor([0, 1, 2, 0]))]
