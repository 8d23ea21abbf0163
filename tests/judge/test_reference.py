import numpy as np
import pytest

import metricbench as mb
from metricbench.catalog import define
from metricbench.judge.reference import ReferenceInRank
from metricbench.plugins.registry import find_definition
from metricbench.plugins.sources import Sources


def test_a_users_reference_needs_no_gpu_even_where_the_metric_runs_on_one(launcher):
    @mb.metric("cuda_in_use", inputs="regression")
    def cuda_in_use(preds, target):
        import torch

        return 5.0 + torch.cuda.is_initialized()

    on_gpu = launcher.replace(prepare=Sources.of([]).load, device="cuda")
    with ReferenceInRank(find_definition("cuda_in_use"), on_gpu, find_definition) as reference:
        expectation = reference.expect((np.ones(2), np.ones(2)), {}, "float32")
    assert (expectation.undefined, expectation.value) == ("", 5.0)


@pytest.mark.parametrize(
    ("function", "excused"),
    [
        (lambda preds, target: ((preds > 0.5) == target).mean(), False),
        (lambda preds, target: ((preds >= 0.5) == (target == 1)).mean(), False),
        (lambda preds, target: np.abs(preds - target).mean(), True),
        (lambda preds, target: np.corrcoef(preds, target)[0, 1], True),
    ],
)
def test_half_precision_excuses_a_users_reference_only_if_that_does_arithmetic(function, excused):
    rows = np.float32([0.25, 0.5, 0.75, 0.875]), np.float32([0, 1, 0, 1])
    expectation = define("mine", "binary", function, {}).expect(rows, {}, "bfloat16")
    assert expectation.compare(expectation.value * 1.005).passed is excused
