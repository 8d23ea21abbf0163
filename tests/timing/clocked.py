"""A plug-in whose times are on a clock of its own, so that they are exact on any machine."""

import torch

import metricbench as mb
from metricbench.timing import pauses, recorder, stopwatch

now = 0.0
stopwatch.perf_counter = pauses.perf_counter = lambda: now


def spend(seconds):
    global now
    now += seconds


def slowly(function):
    """Make one of the steps of the harness's copying take far longer than anything that is timed."""
    return lambda *args: spend(1000.0) or function(*args)


recorder.copy_batch, recorder.arguments = slowly(recorder.copy_batch), slowly(recorder.arguments)


class Clocked:
    """An update takes `seconds`, and each `period`th of the object's life takes 1000 more."""

    def __init__(self, seconds, period=None):
        self.seconds, self.period, self.calls = seconds, period, 0

    def reset(self):
        self.total, self.rows = 0.0, 0

    def update(self, preds, target):
        self.total += (preds.double() - target).square().sum().item()
        self.rows += len(target)
        self.calls += 1
        spend(self.seconds + (1000.0 if self.period and self.calls % self.period == 0 else 0.0))

    def compute(self):
        spend(1.0)
        return self.total / self.rows


mb.implementation("mse", name="even")(lambda ctx: Clocked(2.0))
for each in (200, 211):
    mb.implementation("mse", name=f"every-{each}")(lambda ctx, period=each: Clocked(1.0, period))


@mb.workload("ten-second-steps", inputs="regression")
def ten_second_steps(ctx):
    def one_pass():
        for step in range(ctx.params["batches"]):
            spend(10.0)
            yield torch.full((4,), float(step)), torch.zeros(4)

    return one_pass
