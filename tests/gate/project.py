"""A user's project, and plug-ins to put in it."""

import importlib
import json
import subprocess
from contextlib import contextmanager
from io import StringIO

import pytest
from rich.console import Console

from metricbench import UsageError, config
from metricbench.gate import commands as gate
from metricbench.gate import sides
from metricbench.gate.base import open_base

CONFIG = """
plugins = ["mine.py"]
metrics = ["mse"]
impls = ["mine"]
device = "cpu"
axes = { world_size = 1, batch_size = 8 }
timing = { launches = 3, rounds = 2, batches = 2 }
verify = { scenarios = ["even"], shrink_seconds = 0 }
gate = { budget_seconds = 0.001 }
"""

_PLUGIN = """
import torch
import torch.distributed as dist

import metricbench as mb
from metricbench.timing import stopwatch

# The harness reads this clock, so that a check's times are what the test says and not what the machine does.
now = 0.0
stopwatch.perf_counter = lambda: now
{top}


@mb.implementation("mse", name={name!r})
class Mine:
    def __init__(self, ctx):
        self.ctx = ctx
        self.reset()
        {init}

    def reset(self):
        self.sums = torch.zeros(2, dtype=torch.float64, device=self.ctx.device)
        self.kept = []

    def update(self, preds, target):
        global now
        now += {seconds}
        errors = (preds.double() - target.double()).square()
        self.sums += torch.stack([errors.sum(), torch.ones_like(errors).sum()])
        {update}

    def compute(self):
        global now
        now += 1.0
        sums = self.sums.clone()
        if self.ctx.world_size > 1:
            dist.all_reduce(sums)
        {compute}
        return sums[0] / sums[1]
"""


def plugin(name="mine", top="", init="", update="", compute="", seconds="1.0"):
    return _PLUGIN.format(name=name, top=top, init=init, update=update, compute=compute, seconds=seconds)


class Project:
    def __init__(self, root):
        self.root = root
        self.out = root.parent / "out"
        self.write({"gate.toml": CONFIG})
        self.git("init", "--quiet")

    def git(self, *words):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
        subprocess.run(["git", *identity, *words], cwd=self.root, check=True, capture_output=True)

    def write(self, files):
        """A file whose text is None is removed."""
        for name, text in files.items():
            file = self.root / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink() if text is None else file.write_text(text)

    def commit(self, files):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", "A change")

    def configure(self, old, new):
        text = (self.root / "gate.toml").read_text()
        assert old in text
        self.write({"gate.toml": text.replace(old, new)})

    def only_timed_cases(self):
        """Leave out the scenarios and the profiles, for a test that is not about them."""
        self.configure('scenarios = ["even"]', "scenarios = []")
        self.configure("device =", "profile.enabled = false\ndevice =")

    def request(self, **overrides):
        return config.read(self.root / "gate.toml", config.Overrides(**overrides))

    def check(self, base="HEAD", *, strict=False, base_python=None, **overrides):
        """What `gate.json` says."""
        console = Console(file=StringIO(), quiet=True)
        options = {"base": str(base), "base_python": base_python, "strict": strict, "out": self.out}
        passed = gate.check(self.request(**overrides), **options, console=console)
        result = json.loads((self.out / "gate.json").read_text())
        assert result["passed"] is passed
        return result


def failures(result):
    return [check for check in result["checks"] if check["fails"]]


@contextmanager
def both_sides(project, base="HEAD", python=None, **overrides):
    request = project.request(**overrides)
    with open_base(str(base), request.config.plugins or [sides.SHIPPED_FILE]) as found:
        yield sides.set_up(request, found, python).setups


def refusal(project, base="HEAD", python=None, **overrides):
    with pytest.raises(UsageError) as raised, both_sides(project, base, python, **overrides):
        pass
    return str(raised.value)


def versions(setups, module):
    def read(rank):
        return importlib.import_module(module).VERSION

    return [setup.launcher.run(1, read, distributed=False)[0] for setup in setups]
