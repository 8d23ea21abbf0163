import sys

import pytest
from _pytest.pytester import SysModulesSnapshot

SOUND = """
import torch
import torch.distributed as dist
import metricbench as mb

@mb.implementation("mae", name="sound")
class Sound:
    def __init__(self, ctx):
        self.ctx = ctx
        self.reset()

    def reset(self):
        self.sums = torch.zeros(2, dtype=torch.float64, device=self.ctx.device)

    def update(self, preds, target):
        errors = (preds.detach().double() - target.detach().double()).abs()
        self.sums += torch.stack([errors.sum(), torch.ones_like(errors).sum()])

    def compute(self):
        sums = self.sums.clone()
        if self.ctx.world_size > 1:
            dist.all_reduce(sums)
        return sums[0] / sums[1]
"""
MEAN_OF_MEANS = SOUND.replace('"sound"', '"mean-of-means"').replace(
    "self.sums.clone()", "self.sums / self.sums[1]"
)
UNMERGED = SOUND.replace('"sound"', '"unmerged"').replace("dist.all_reduce(sums)", "pass")


@pytest.fixture
def project(pytester, monkeypatch):
    """A user's folder with three plug-ins, and a function that runs one test module in it."""
    pytester.makepyfile(sound=SOUND, mean_of_means=MEAN_OF_MEANS, unmerged=UNMERGED)

    # pytest-benchmark takes no times if it finds this, which the inner run would inherit.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)

    def forget_the_users_modules(_):
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(pytester.path)):
                del sys.modules[name]

    # pytester would unload all that a run in this process has imported, and torch cannot be imported twice.
    monkeypatch.setattr(SysModulesSnapshot, "restore", forget_the_users_modules)

    def run(source, *options):
        pytester.makepyfile(test_mine=f"import pytest\n{source}")
        return pytester.runpytest_inprocess("--strict-markers", "-p", "no:hypothesispytest", *options)

    return run
