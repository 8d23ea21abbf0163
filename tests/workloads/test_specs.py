import tomllib
from importlib.resources import files

import pytest

from metricbench.catalog import DEFINITIONS
from metricbench.config.schema import Config
from metricbench.store import Case
from metricbench.workloads import opening
from metricbench.workloads.specs import SPECS, USER_SPEC, estimated_bytes
from tests.records import make_case


def test_each_spec_has_a_workload_and_names_real_axes():
    assert all(callable(opening._shipped(name)) for name in SPECS)
    for spec in (*SPECS.values(), USER_SPEC):
        assert set(spec.axes) <= set(Case.model_fields)


def test_the_memory_estimate_covers_the_pool_and_the_joined_rows():
    batch = 4096 * 1000 * 4
    case = make_case(batch_size=4096, num_classes=1000, batches=20, distinct_batches=50)
    for summed in ("accuracy", "inception_score"):
        assert estimated_bytes(case, DEFINITIONS[summed]) == pytest.approx(2 * 50 * batch, rel=0.01)

    batch = 2**20 * 2 * 4
    case = make_case(batch_size=2**20, num_classes=None, batches=20, distinct_batches=50)
    pool, joined = 2 * 50 * batch, 3 * 2 * 20 * batch
    assert estimated_bytes(case, DEFINITIONS["roc_auc"]) == pytest.approx(pool + joined, rel=0.01)


def test_the_accumulators_study_times_fifty_runs_of_both_loops_at_batch_size_512():
    text = files("metricbench.configs").joinpath("accumulators.toml").read_text()
    config = Config.model_validate(tomllib.loads(text))
    assert config.timing.launches * config.timing.rounds == 50
    assert (config.axes.workload, config.axes.batch_size) == (["eval-loop", "train-loop"], [512])
    assert config.impls == ["ignite", "python-float", "cpu-tensor", "gpu-tensor", "custom-cuda"]
