import re
from dataclasses import replace

import pytest

from metricbench.report import conclusions, headline
from metricbench.report.caveats import caveats
from metricbench.report.data import ReportData
from tests.analysis.runs import make_run
from tests.records import verdict
from tests.report.runs import case, printed, profiled, simple, stored, timed


@pytest.mark.parametrize(
    ("fields", "state", "word", "why"),
    [
        ({}, "finished", "Passed", "1 of 1 check passed."),
        ({"status": "wrong"}, "finished", "Failed", "0 of 1 check passed; 1 failed."),
        ({"status": "wrong", "allowed": True}, "finished", "Passed", "1 failure is allowed by the config."),
        ({"status": "skipped"}, "finished", "Failed", "No check could be run."),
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
    assert ("custom-cpu would fall behind" in headline.paragraphs(data)["accuracy"][0]) == told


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
            "crashes and errors: mine accuracy.",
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
    gains = re.findall(r"call mb\.fuse\(metric\)\. Its updates get (\S+)× as fast for accuracy\.$", advice)
    assert list(map(float, gains)) == ([pytest.approx(20, rel=0.06)] if advised else [])
    assert ("mb.fuse(metric)" in printed(run, 120)) == advised
