"""A metric outside the catalogue, defined and implemented in the calling process."""

import numpy as np
import pytest
import torch
import torch.distributed as dist

import metricbench as mb


def define(reference, scale=1.0):
    mb.metric("log_cosh", inputs="regression")(reference)

    @mb.implementation("log_cosh", name="mine")
    class Mine:
        def __init__(self, ctx):
            self.merging = ctx.world_size > 1
            self.reset()

        def reset(self):
            self.sums = torch.zeros(2, dtype=torch.float64)

        def update(self, preds, target):
            errors = preds.detach().double() - target.double()
            self.sums += torch.stack([errors.cosh().log().sum() * scale, errors.new_tensor(len(errors))])

        def compute(self):
            sums = self.sums.clone()
            if self.merging:
                dist.all_reduce(sums)
            return sums[0] / sums[1]


def log_cosh(preds, target):
    return np.log(np.cosh(preds - target)).mean()


def test_a_sound_one_passes_every_scenario(in_tmp_path):
    define(log_cosh)
    run = mb.verify(world_sizes=2, quiet=True)
    statuses = dict(zip(run.verdicts.scenario, run.verdicts.status, strict=True))
    assert statuses.pop("subgroup") == "skipped"
    assert set(statuses.values()) == {"pass"}
    assert {"many-batches", "tiny-scale", "random"} <= set(statuses)


def test_a_slightly_wrong_one_fails_with_a_script_that_holds_its_code(in_tmp_path, run_script):
    define(log_cosh, scale=1.001)
    run = mb.verify(scenarios="even", world_sizes=2, quiet=True)
    [verdict] = run.records.verdicts
    assert (run.ok, verdict.status) == (False, "wrong")
    code, output = run_script((run.path / verdict.reproducer).read_text())
    assert code.startswith("FAILED")
    assert "rank 0: got" in output


def test_a_broken_reference_is_bad_input_and_no_verdict(in_tmp_path):
    define(lambda preds, target: preds.nonesuch)
    with pytest.raises(mb.UsageError, match="the reference of log_cosh raised AttributeError"):
        mb.verify(scenarios="even", world_sizes=1, quiet=True)
