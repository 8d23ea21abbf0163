"""Never crying wolf. The `survey` config holds every own implementation of every metric to the same."""

import pytest

import metricbench as mb
from metricbench.verification.scenarios import NAMES


def not_passed(records):
    """Leaves out `busy-device`, which needs a GPU."""
    found = {(one.scenario, one.status): one.reason for one in records.verdicts if one.status != "pass"}
    assert found.pop(("busy-device", "skipped"), "needs a GPU") == "needs a GPU"
    return found


@pytest.mark.parametrize(
    ("metric", "impl", "world_sizes"),
    [
        ("mse", "all-reduce", (1, 2, 3)),
        ("mse", "module", (1, 2)),
        ("f1", "gather-objects", (2,)),
        ("roc_auc", "padded-gather", (3,)),
        ("accuracy", "custom-cpu", (1, 2)),
        ("r2", "python-float", (2,)),
        ("perplexity", "cross-entropy", (2,)),
        ("iou", "module", (2,)),
        ("worst_examples", "cpu-tensor", (3,)),
        ("wer", "module", (2,)),
    ],
)
def test_a_correct_metric_passes_everything(verify, metric, impl, world_sizes):
    records = verify(metric, impl, world_sizes=world_sizes)
    on_cpus_only = {("nccl-rules", "skipped"): "takes CPU inputs only"}
    assert not_passed(records) == (on_cpus_only if impl == "custom-cpu" else {})
    assert len({verdict.scenario for verdict in records.verdicts}) >= 28
    assert {verdict.world_size for verdict in records.verdicts} == set(world_sizes)
    assert all(0 <= verdict.error <= 2**-6 for verdict in records.verdicts if verdict.status == "pass")
    assert not records.files


def test_a_float32_maximum_passes_all_that_it_claims(verify):
    records = verify("max_absolute_error", "reduce-and-broadcast", world_sizes=[2], seed=1)
    reason = "this implementation does not take a process group, so it cannot merge over a subgroup"
    assert not_passed(records) == {("subgroup", "skipped"): reason}


def test_stable_float32_moments_are_within_the_tolerance(verify):
    scenarios = set(NAMES) - {"long-stream", "subgroup"}
    assert not_passed(verify("pearson", "float32-moments", scenarios, [3], seed=2)) == {}


def test_a_refusal_on_every_rank_skips_that_scenario_alone(verify):
    records = verify("mse", "declines-half", ["even", "float16", "bfloat16"], [2])
    assert not_passed(records) == {("float16", "skipped"): "no half precision"}
    assert len(records.verdicts) == 3


def test_an_implementation_for_another_device_is_skipped_wherever_a_scenario_applies(in_tmp_path):
    run = mb.verify(
        metrics="mse",
        impls="gpu-tensor",
        scenarios=["no-group", "ties", "empty-rank"],
        device="cpu",
        quiet=True,
    )
    assert [(one.scenario, one.world_size, one.status, one.reason) for one in run.records.verdicts] == [
        ("no-group", 1, "skipped", "needs a GPU"),
        ("empty-rank", 2, "skipped", "needs a GPU"),
        ("empty-rank", 3, "skipped", "needs a GPU"),
        ("empty-rank", 5, "skipped", "needs a GPU"),
    ]


ON_OBJECTS = ["forward", "after-exception", "checkpoint", "copied", "cast"]


@pytest.mark.parametrize(
    ("metric", "impl", "scenarios", "judged"),
    [
        ("mse", "module", ON_OBJECTS, ON_OBJECTS),
        ("mse", "all-reduce", ON_OBJECTS, ["after-exception", "copied"]),
        ("mse", "forward-over-all-ranks", ["forward"], ["forward"]),
        ("mse", "forward-returns-nothing", ["forward"], ["forward"]),
        ("mse", "draws-numbers", ["even", "reset", "two-instances"], ["even", "reset", "two-instances"]),
        ("mse", "compensated", ["infinite", "integers"], ["infinite"]),
        ("accuracy", "flat-rows-only", ["even", "ignored-labels", "shapes"], ["even"]),
        ("accuracy", "takes-only-num-classes", ["even", "ignored-labels"], ["even"]),
        ("accuracy", "from-matrix", ["many-classes"], ["many-classes"]),
    ],
)
def test_a_metric_is_judged_only_on_what_it_offers(verify, metric, impl, scenarios, judged):
    verdicts = verify(metric, impl, scenarios, [2]).verdicts
    assert {one.scenario: one.status for one in verdicts} == dict.fromkeys(judged, "pass")
