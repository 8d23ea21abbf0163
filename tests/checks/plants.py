"""The plug-ins that `make calibrate` checks: a base, and versions that are slower or laid out anew."""

import random

_BUSY_WAIT = """
from time import perf_counter

import metricbench as mb


class SquaredError:
    def __init__(self, ctx):
        self.metric = mb.create("mse", "cpu-tensor", device=ctx.device)
        self.reset, self.compute = self.metric.reset, self.metric.compute
        self.calls, self.seconds = 0, 0.0

    def update(self, preds, target):
        start = perf_counter()
        self.metric.update(preds, target)
        end = perf_counter()
        self.calls += 1
        self.seconds += end - start
        if self.calls == {every}:
            end += {slowdown} * self.seconds
            self.calls, self.seconds = 0, 0.0
        while perf_counter() < end:
            pass


for name in ("mine", "twin"):
    mb.implementation("mse", name=name)(SquaredError)
"""

_IMPORTS = "import torch\n\nimport metricbench as mb\n"
_HELPERS = (
    "def check_shapes(preds, target):\n"
    "    if preds.shape != target.shape:\n        raise ValueError('shapes')\n",
    "def squared_errors(preds, target):\n    return (preds.double() - target.double()).square_().sum()\n",
)
_METRIC = """
class Metric(mb.StatefulMetric):
    def __init__(self, ctx):
        super().__init__(ctx, {{"errors": mb.State(0.0), "rows": mb.State(0)}})

    def update(self, preds, target):
        check_shapes(preds, target)
        {extra}
        self.add(errors=squared_errors(preds, target), rows=preds.numel())

    def finish(self, state):
        return state["errors"] / state["rows"]
"""
_REGISTER = '\n\nmb.implementation("mse", name="mine")(Metric)\n'

PLUGIN = "calibrated.py"
Files = dict[str, str]


def busy_wait(slowdown: float, every: int = 1) -> Files:
    """Wait for the share `slowdown` of the updates' time, all of it in one update in `every`."""
    return {PLUGIN: _BUSY_WAIT.format(slowdown=slowdown, every=every)}


def more_python(amount: int) -> str:
    """Return work for the interpreter: further checks of the arguments."""
    return "; ".join(["assert preds.ndim == target.ndim"] * amount)


def more_memory(amount: int) -> str:
    """Return a further pass over this many rows of the batch."""
    return f"preds[:{amount}].sum()"


def metric_source(extra: str = "") -> str:
    """Write an MSE as a user would. `extra` is a further statement in update()."""
    return "\n\n".join([_IMPORTS, *_HELPERS, _METRIC.format(extra=extra)])


def plain(extra: str = "") -> Files:
    return {PLUGIN: metric_source(extra) + _REGISTER}


def moved(seed: int) -> Files:
    """Lay `plain` out anew. It makes the same calls, from other places in the files and in memory."""
    rng = random.Random(seed)

    def unused() -> str:
        name = f"unused_{rng.getrandbits(rng.randrange(8, 80)):x}"
        return f"{name} = [bytes(size) for size in range({rng.randrange(300)})]\n\n\ndef _{name}(): pass\n"

    here, there = rng.sample(_HELPERS, 2)
    parts = [here, _METRIC.format(extra="") + _REGISTER, *(unused() for _ in range(rng.randrange(1, 9)))]
    imports = f"{_IMPORTS}from moved_away import {there.split()[1].partition('(')[0]}\n"
    return {
        PLUGIN: "\n\n".join([imports, *rng.sample(parts, len(parts))]),
        "moved_away.py": "\n\n".join([unused(), there]),
    }
