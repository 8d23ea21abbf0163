"""Sound and faulty metrics are judged rightly on their own batches, whatever form those have."""

import numpy as np
import pytest

from metricbench.catalog import DEFINITIONS
from metricbench.inputs.own import OwnBatches
from metricbench.report import failures
from metricbench.verification.scenarios import SCENARIOS, OwnSource

FORMS = ["strings", "keywords", "boxes", "maps", "tokens"]
ALWAYS = {
    "even",
    "subgroup",
    "compute-twice",
    "update-after-compute",
    "reset",
    "two-instances",
    "back-to-back",
}
ALWAYS |= {"uneven-batches", "empty-rank", "one-rank-updates", "random", "equal-shards", "many-batches"}
ALWAYS |= {"after-exception", "copied", "nccl-rules"}
CUTTING = {"rebatched", "uneven-rows", "single-row", "empty-batch"}
ON_TENSORS = {
    "float16",
    "bfloat16",
    "float64",
    "reused-buffer",
    "strided",
    "requires-grad",
    "inference-mode",
    "autocast",
}


def having(records, *statuses):
    return {verdict.scenario for verdict in records.verdicts if verdict.status in statuses}


def failed(records):
    return {verdict.scenario: verdict.reason for verdict in records.verdicts if verdict.failed}


@pytest.mark.parametrize("form", [*FORMS, "tokens-with-reference", "one-batch", "arrays"])
def test_a_sound_metric_passes_every_scenario_that_its_batches_can_make(verify, form):
    records = verify(form, "sound", world_sizes=[3 if form == "strings" else 2])
    assert failed(records) == {}
    on_tensors = set() if form in ("strings", "arrays") else ON_TENSORS
    ignoring = {"ignored-labels"} if form == "maps" else set()
    assert having(records, "pass") == ALWAYS | CUTTING | on_tensors | ignoring
    assert {"ties", "long-stream"} <= having(records, "skipped")
    skipped = [one for one in records.verdicts if one.status == "skipped" and one.scenario != "busy-device"]
    assert all(one.reason.startswith("not tried: ") for one in skipped)
    assert {one.oracle for one in records.verdicts} == {"reference" if "reference" in form else "one-process"}


def test_a_metric_collection_is_judged_rightly(verify):
    records = verify("collection-of-own", "sound")
    assert failed(records) == {}
    assert having(records, "pass") >= ALWAYS | ON_TENSORS | {"forward", "checkpoint", "cast"}
    assert (
        "MulticlassConfusionMatrix: the count"
        in failed(verify("collection-of-own", "never-merges", ["even"]))["even"]
    )


@pytest.mark.parametrize("form", [*FORMS, "one-batch", "whole-batches", "arrays"])
def test_ranks_that_are_not_merged_differ_from_one_process(verify, form):
    [verdict] = verify(form, "never-merges", ["even"]).verdicts
    assert (verdict.status, verdict.distributed) == ("wrong", True)
    assert verdict.reason.startswith("the ranks' value differs")


@pytest.mark.parametrize("form", FORMS)
def test_a_mean_of_ranks_fails_on_uneven_shards(verify, form):
    assert failed(verify(form, "mean-of-ranks", ["compute-twice", "uneven-batches"], [1, 2])).keys() >= {
        "uneven-batches"
    }


@pytest.mark.parametrize("form", FORMS)
def test_only_rebatched_finds_a_mean_of_batch_means(verify, form):
    records = verify(form, "mean-of-batches", ["even", "rebatched", "uneven-rows"], [1, 2])
    assert [(one.scenario, one.distributed) for one in records.verdicts if one.failed] == [
        ("rebatched", False)
    ] * 2
    assert "split=False" in failed(records)["rebatched"]


def test_without_split_whole_batches_are_dealt_and_cutting_is_not_tried(verify):
    records = verify("whole-batches", "mean-of-batches")
    assert (failed(records), having(records, "pass")) == ({}, ALWAYS | ON_TENSORS)
    assert all("split=True" in one.reason for one in records.verdicts if one.scenario in CUTTING)


@pytest.mark.parametrize("count", [2, 3, 4, 6])
@pytest.mark.parametrize("world_size", [2, 3])
@pytest.mark.parametrize("scenario", ["even", "reset", "update-after-compute", "two-instances"])
def test_whole_batches_are_dealt_so_that_ranks_and_epochs_have_different_means(scenario, world_size, count):
    own = OwnBatches.collect([np.full(2, 10.0**n) for n in range(count)], split=False)
    program = OwnSource(DEFINITIONS["mse"], {}, 0, own).programs(SCENARIOS[scenario], world_size)[0]

    def mean(updates):
        return round(np.mean([update.rows.dataset[0] for update in updates]), 6)

    first, *later = program.scopes()
    assert mean(first.updates) not in [mean(scope.updates) for scope in later[:1]]
    assert len({mean([one for one in first.updates if one.rank == rank]) for rank in range(world_size)}) > 1


def test_with_a_reference_the_two_failures_are_told_apart(verify):
    convention, unmerged = (
        verify("tokens-with-reference", impl, ["even"], [1, 2]) for impl in ("in-bits", "never-merges")
    )
    assert [one.reason[:37] for one in convention.verdicts] == ["the value differs from the definition"] * 2
    assert [one.reason[:24] for one in unmerged.verdicts] == ["", "the ranks' value differs"]


def test_a_result_that_lists_rows_may_have_them_in_any_order_but_not_other_rows(verify):
    records = verify(
        "rows", "ListsRows", ["even", "uneven-rows", "uneven-batches", "rebatched", "reset"], [2, 3]
    )
    assert (failed(records), len(records.verdicts)) == ({}, 10)
    assert "the ranks' value differs" in failed(verify("rows", "MixesColumns", ["even"]))["even"]


def test_a_dependence_on_order_is_not_taken_for_rounding(verify):
    assert "depends on the order" in failed(verify("rows", "KeepsLast", ["even"]))["even"]


def test_a_random_metric_is_said_to_be_so_and_can_still_hang(verify):
    [verdict] = verify("rows", "Noisy", ["even"]).verdicts
    assert (verdict.status, verdict.random, verdict.error) == ("skipped", True, None)
    assert "from run to run" in verdict.reason
    assert [one.status for one in verify("rows", "NoisyAndLeavesEarly", ["even", "empty-rank"]).verdicts] == [
        "skipped",
        "hang",
    ]


def test_state_that_instances_share_is_not_taken_for_chance(verify):
    [verdict] = verify("rows", "StateOnClass", ["two-instances"], [1]).verdicts
    assert (verdict.status, verdict.random) == ("wrong", False)


def test_what_one_process_refuses_too_is_no_fault(verify):
    records = verify(
        "rows", "RefusesHardInputs", ["even", "single-row", "empty-batch", "float16", "bfloat16"]
    )
    assert (having(records, "pass"), failed(records)) == ({"even", "bfloat16"}, {})
    assert all(
        "even in one process: ValueError: too hard" in one.reason
        for one in records.verdicts
        if one.status == "skipped"
    )


def test_an_inherited_fault_is_marked_comes_last_and_has_its_remedy(verify):
    records = verify("rows", "Cached", ["even", "empty-rank", "one-rank-updates"])
    empty, cached = failures.group(records.verdicts)
    assert (empty.first.inherited, cached.first.inherited) == ("torchmetrics.Metric",) * 2
    assert "dist_sync_fn" in empty.first.remedy
    assert any("remedy: pass compute_with_cache=False" in line for line in failures.details(cached.first))

    verdicts = [*records.verdicts, *verify("rows", "CachedMeanOfRanks", ["uneven-batches"]).verdicts]
    assert [one.first.inherited is None for one in failures.group(verdicts)] == [True, False, False]


def test_torchmetrics_base_class_is_blamed_for_a_cast_and_for_rows_that_an_exception_loses(verify):
    records = verify("errors", "r2", ["forward", "after-exception", "checkpoint", "copied", "cast"], [1])
    assert {one.scenario: one.cause for one in records.verdicts if one.failed} == {
        "after-exception": "torchmetrics loses its state when forward() raises",
        "cast": "torchmetrics casts its states with the parent module",
    }
    assert having(records, "pass") == {"forward", "checkpoint", "copied"}


@pytest.mark.parametrize(
    ("form", "impl", "scenario"),
    [
        ("maps", "counts-an-ignored-batch", "ignored-labels"),
        ("strings", "merges-every-hundredth", "many-batches"),
    ],
)
def test_a_rank_of_ignored_labels_and_hundreds_of_batches_are_made_from_the_batches(
    verify, form, impl, scenario
):
    assert failed(verify(form, impl, ["even", "uneven-batches", scenario])).keys() == {scenario}


def test_a_hang_that_the_remedy_does_not_mend_is_the_metrics_own(verify):
    [verdict] = verify("rows", "HangsByItself", ["one-rank-updates"]).verdicts
    assert (verdict.status, verdict.inherited, verdict.remedy) == ("hang", None, None)


@pytest.mark.parametrize(
    ("form", "impl", "scenario", "shown"),
    [
        ("strings", "never-merges", "even", "metric.update(['"),
        ("keywords", "never-merges", "even", "metric.update(values=torch.tensor(["),
        ("keywords", "never-merges", "strided", "strided(by_keyword(metric.update, ['values'"),
        ("boxes", "mean-of-ranks", "uneven-batches", "'id': 'image "),
        ("maps", "never-merges", "float16", "dtype=torch.uint8"),
        ("arrays", "never-merges", "even", "np.array(["),
        ("tokens", "mean-of-batches", "rebatched", "split=False"),
        ("tokens-with-reference", "in-bits", "even", "differs from the definition"),
    ],
)
def test_a_reproducer_shows_the_real_rows_and_passes_once_mended(
    verify, run_script, form, impl, scenario, shown
):
    records = verify(form, impl, [scenario], shrink=60 if form in ("strings", "keywords") else 0)
    text = records.files[records.verdicts[0].reproducer].decode()
    assert shown in text
    assert text.count("metric.update") == 2 or form not in ("strings", "keywords")
    code, output = run_script(text)
    assert (code[:6], "got" in output) == ("FAILED", True), output
    code, output = run_script(text.replace(f"'{impl}')", "'sound')"))
    assert code is None, output


def test_a_reproducer_reads_a_nested_result(verify, run_script):
    records = verify("rows", "MixesColumns", ["even"])
    code, output = run_script(records.files[records.verdicts[0].reproducer].decode())
    assert (code[:6], "(0: " in output) == ("FAILED", True), output
