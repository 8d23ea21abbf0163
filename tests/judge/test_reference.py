import numpy as np

import metricbench as mb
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
