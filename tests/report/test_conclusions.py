import re
from dataclasses import replace

import pytest

from metricbench.report import conclusions
from metricbench.report.caveats import caveats
from metricbench.report.data import ReportData
from tests.analysis.runs import make_run
from tests.records import verdict
from tests.report.runs import case, printed, profiled, simple, stored, timed

TWINS = ("python-float", "cpu-tensor", "torchmetrics")


def answer(run):
    return " ".join(conclusions.fastest(ReportData(run))["accuracy"])


def test_a_winner_is_named_with_its_lead_and_how_sure_that_is(tmp_path):
    costs = {"custom-cpu": (1e-5, 1e-5), "ignite": (3e-5, 3e-5), "torchmetrics": (2e-4, 2e-4)}
    found = re.fullmatch(
        r"custom-cpu is the fastest correct implementation: (\S+)× as fast as ignite "
        r"\(95% interval (\S+) to (\S+)\)\. It is (\S+)× as fast as the baseline, torchmetrics\.",
        answer(simple(tmp_path, costs)),
    )
    lead, low, high, gain = map(float, found.groups())
    assert low < 3 < high
    assert (lead, gain) == pytest.approx((3, 20), rel=0.02)


def test_a_tie_is_called_a_tie(tmp_path):
    text = answer(simple(tmp_path, impls=TWINS))
    assert re.match(r"(python-float|cpu-tensor) and \S+ tie for first: no detectable difference\.", text)
    assert "fastest" not in text


def test_a_sure_lead_below_the_smallest_effect_is_a_tie(tmp_path):
    only = case(impls=TWINS)
    costs = {"python-float": (1e-5, 1e-5), "cpu-tensor": (1.01e-5, 1.01e-5)}
    assert "tie for first" in answer(stored(tmp_path, [only], timed(only, costs, noise=1e-5)))


@pytest.mark.parametrize("status", ["wrong", "hang", "crash", "error"])
def test_the_quickest_is_not_ranked_if_it_failed(tmp_path, status):
    run = simple(tmp_path, statuses={"custom-cpu": status})
    assert answer(run).startswith("ignite is the fastest correct implementation")
    assert "custom-cpu" not in answer(run)
    [fault] = conclusions.faults(ReportData(run))
    assert re.fullmatch(r"custom-cpu .* in accuracy \(metric-only; 2 ranks\)\.", fault)


def test_a_winner_that_fails_a_harder_scenario_is_ranked_with_the_failure_beside_it(tmp_path):
    only = case()
    failure = verdict(impl="custom-cpu", scenario="empty-rank", status="hang")
    text = answer(stored(tmp_path, [only], timed(only), failure))
    assert text.startswith("custom-cpu is the fastest")
    assert text.endswith("But custom-cpu fails empty-rank.")


def test_a_failure_in_another_metric_is_not_held_against_the_winner(tmp_path):
    only = case()
    assert "But" not in answer(
        stored(tmp_path, [only], timed(only), verdict("custom-cpu", "hang", metric="mse"))
    )


def test_one_launch_gives_no_winner(tmp_path):
    run = simple(tmp_path, launches=1)
    assert (
        answer(run) == "custom-cpu had the lowest time, but one launch cannot tell a difference from noise."
    )
    assert "single launch" in caveats(ReportData(run))[0]


def test_one_implementation_is_not_called_fastest(tmp_path):
    assert answer(simple(tmp_path, impls=["ignite"])).startswith("ignite is correct, and the only one ranked")


def test_nobody_is_ranked_where_all_failed(tmp_path):
    run = simple(tmp_path, statuses=dict.fromkeys(TWINS, "wrong"), impls=TWINS)
    assert answer(run) == "No implementation was both correct and timed, so none is ranked."


@pytest.mark.parametrize(("count", "where"), [(2, "in either case"), (3, "in any of the 3 cases")])
def test_nobody_is_ranked_in_any_case(tmp_path, count, where):
    cases = [case(impls=["ignite"], batch_size=2**power) for power in range(count)]
    run = stored(tmp_path, cases, *(timed(each, statuses={"ignite": "wrong"}) for each in cases))
    assert answer(run) == f"No implementation was both correct and timed {where}, so none is ranked."


@pytest.mark.parametrize("title", ["in all weathers", "both cases"])
def test_a_cases_title_is_not_reworded_where_nobody_is_ranked(tmp_path, title):
    good, bad = case(impls=["ignite"]), case(impls=["ignite"], workload=title)
    run = stored(tmp_path, [good, bad], timed(good), timed(bad, statuses={"ignite": "wrong"}))
    assert f"both correct and timed in 1 of 2 cases ({title}), so none is ranked." in answer(run)


def test_ties_that_differ_from_case_to_case(tmp_path):
    few, many = case(), case(num_classes=1000)
    same = (1e-6, 1e-6)
    parts = (
        timed(few, {"custom-cpu": same, "ignite": same}),
        timed(many, {"custom-cpu": same, "torchmetrics": same}),
    )
    assert answer(stored(tmp_path, [few, many], *parts)) == (
        "First place is a tie in both cases, with no detectable difference between custom-cpu and at least "
        "one of ignite and torchmetrics."
    )


def test_cases_with_different_winners_are_told_apart(tmp_path):
    few, many = case(), case(num_classes=1000)
    run = stored(tmp_path, [few, many], timed(few), timed(many, {"custom-cpu": (1e-2, 1e-2)}))
    first, second = conclusions.fastest(ReportData(run))["accuracy"]
    assert first.startswith("custom-cpu is the fastest correct implementation in 1 of 2 cases (64×10)")
    assert second.startswith("ignite is the fastest correct implementation in 1 of 2 cases (64×1000)")


@pytest.mark.parametrize(
    ("fields", "state", "word", "why"),
    [
        ({}, "finished", "Passed", "1 of 1 check passed."),
        ({"status": "wrong"}, "finished", "Failed", "0 of 1 check passed; 1 failed."),
        ({"status": "wrong", "allowed": True}, "finished", "Passed", "1 failure is allowed by the config."),
        ({"status": "skipped"}, "finished", "Failed", "Nothing could be executed."),
        ({}, "interrupted", "Incomplete", "So far, 1 of 1 check passed."),
        ({"status": "skipped"}, "running", "Incomplete", "nothing was checked."),
    ],
)
def test_the_outcome(tmp_path, fields, state, word, why):
    told = conclusions.outcome(ReportData(stored(tmp_path, [], verdict(**fields), state=state)))
    assert told[0] == word
    assert told[1].endswith(why)


@pytest.mark.parametrize(("seconds", "told"), [(1e-7, False), (10.0, True)])
def test_a_lead_that_rests_on_a_long_reset_is_pointed_out(tmp_path, seconds, told):
    run = simple(tmp_path)
    run.records.timings[:] = [
        one.model_copy(update={"reset": [seconds * (one.contender == "custom-cpu")] * len(one.update)})
        for one in run.records.timings
    ]
    data = ReportData(run)
    assert any("custom-cpu does much of its work in reset()" in text for text in caveats(data)) == told
    assert ("custom-cpu would fall behind" in conclusions.fastest(data)["accuracy"][0]) == told


def test_a_plain_run_has_no_caveats(tmp_path):
    assert caveats(ReportData(simple(tmp_path))) == []


def test_crowding_and_predictions_are_marked(full):
    data = ReportData(full)
    text = " ".join(caveats(data))
    assert "1 case had more ranks than cores (8 ranks on 4 cores)" in text
    assert "predicted with a fake CUDA device" in text
    assert "state placement cannot matter" in text
    crowded = [
        each.world_size for each in full.manifest.cases if "more ranks than cores" in data.heading(each)
    ]
    assert crowded == [8]


def test_ranks_that_share_a_gpu_are_marked(tmp_path):
    run = simple(tmp_path, device="cuda")
    machine = run.manifest.environment.model_copy(update={"device": "cuda", "gpus": ["A card"]})
    run = replace(run, manifest=run.manifest.model_copy(update={"environment": machine}))
    assert "more ranks than GPUs (2 ranks on 1 GPU)" in caveats(ReportData(run))[0]


def test_an_interrupted_run_says_what_it_lacks(tmp_path):
    done, absent = case(), case("mse")
    [caveat] = caveats(ReportData(stored(tmp_path, [done, absent], timed(done), state="interrupted")))
    assert "It lacks 1 of 2 timed cases (mse, " in caveat
    assert "the profiles of 1 case" in caveat
    assert "--resume" in caveat


@pytest.mark.parametrize("trace", ["traces/gone.json.gz", "../outside.json.gz"])
def test_a_trace_that_is_not_in_the_folder_is_missing(tmp_path, trace):
    (tmp_path / "outside.json.gz").touch()
    only = case()
    run = stored(tmp_path / "run", [only], timed(only), profiled(only, "ignite", traces=[trace]))
    assert "1 of 1 trace is missing from the run's folder." in caveats(ReportData(run))


@pytest.mark.parametrize(
    ("verdicts", "word", "words"),
    [
        ([verdict(left_out=["spread"])], "Passed", "nor text: spread of mine accuracy."),
        (
            [verdict("other"), verdict(status="skipped", random=True)],
            "Passed",
            "errors alone: mine accuracy.",
        ),
        ([verdict(status="skipped", random=True)], "Failed", "No value could be compared"),
        ([verdict(random=True)], "Failed", "No value could be compared"),
    ],
)
def test_the_outcome_names_what_was_not_compared(verdicts, word, words):
    outcome, why = conclusions.outcome(ReportData(make_run(verdicts=verdicts)))
    assert outcome == word
    assert words in why


@pytest.mark.parametrize(
    ("cost", "status", "baseline", "advised"),
    [
        (1e-5, "pass", "torchmetrics", True),
        (2e-4, "pass", "torchmetrics", False),
        (1e-5, "wrong", "torchmetrics", False),
        (1e-5, "pass", "ignite", False),
    ],
)
def test_fusing_is_advised_with_its_measured_gain_over_the_same_object(
    tmp_path, cost, status, baseline, advised
):
    costs = {"torchmetrics-fused": (cost, 2e-4), "ignite": (9e-5, 9e-5), "torchmetrics": (2e-4, 2e-4)}
    run = simple(tmp_path, costs, {"torchmetrics-fused": status}, impls=tuple(costs), baseline=baseline)
    advice = " ".join(conclusions.fusing(ReportData(run)))
    gains = re.findall(r"write mb\.fuse\(metric\): its updates are (\S+)× as fast for accuracy\.$", advice)
    assert list(map(float, gains)) == ([pytest.approx(20, rel=0.06)] if advised else [])
    assert ("mb.fuse(metric)" in printed(run, 120)) == advised
