"""The default summary: short, with nothing left out that qualifies the verdict."""

import re
from io import StringIO
from pathlib import Path

import pytest
from rich.cells import cell_len
from rich.console import Console

from metricbench import store
from metricbench.report import headline, terminal
from metricbench.report.caveats import PREDICTED_SYNCS, caveats
from metricbench.report.data import ReportData
from metricbench.report.wording import ONE_PROCESS
from metricbench.store import RankState, Records
from metricbench.store.verdict import PREDICTED
from tests.records import verdict
from tests.report.runs import case, printed, simple, stored, timed

OTHER_LINES = 9
"""The command that installs, at most 6 lines of progress (test_progress.py), and the two paths."""


def flowing(run):
    return " ".join(printed(run, 80).split())


def raised(impl, exception, **fields):
    ranks = [RankState(rank=rank, state="raised", note="update()", exception=exception) for rank in range(3)]
    reason = f"rank 0 raised in update(): {exception}"
    return verdict(impl, "error", **{"reason": reason, "ranks": ranks} | fields)


@pytest.mark.parametrize("on_a_terminal", [False, True])
def test_the_default_study_fits_in_70_lines_of_80_columns(monkeypatch, on_a_terminal):
    monkeypatch.chdir(Path(__file__).parents[2])
    run = store.load("results/reference")
    console = Console(file=StringIO(), width=80, force_terminal=on_a_terminal, color_system=None)
    terminal.show(run, console)
    lines = console.file.getvalue().splitlines()
    assert len(lines) + OTHER_LINES < 70
    assert max(map(cell_len, lines)) <= 80
    rows = [line for line in lines if re.match(r"  \d ranks?\b.* [\d.]+ [µm]s ", line)]
    assert len(rows) == len(run.manifest.cases)


def test_a_case_has_one_line_with_the_fastest_and_its_lead(tmp_path):
    text = printed(simple(tmp_path, {"custom-cpu": (1e-5, 1e-5), "ignite": (1e-4, 1e-4)}), 80)
    assert "\naccuracy, metric-only, 4 identical batches of 64×10 per rank, 512 rows in all," in text
    assert re.search(
        r"^  2 ranks +custom-cpu +(59|60)\.\d µs +(9\.9\d|10\.\d)× \[\S+, \S+\] +ignite$", text, re.M
    )
    assert re.search(r"Speed-up of accuracy over torchmetrics: custom-cpu 11\d×; ignite 11\.\d×\.", text)
    assert "median" not in text


@pytest.mark.parametrize(
    ("fields", "row"),
    [
        ({"costs": dict.fromkeys(("custom-cpu", "ignite"), (1e-6, 1e-6))}, r"tie with +(ignite|custom-cpu)"),
        ({"launches": 1}, r"custom-cpu .* unknown +ignite"),
        ({"impls": ["ignite"]}, r"ignite .* the only one"),
        ({"impls": ["ignite"], "statuses": {"ignite": "wrong"}}, "none is ranked"),
        ({"statuses": {"custom-cpu": "wrong"}}, r"ignite .*× \[.*\] +torchmetrics"),
    ],
)
def test_no_lead_is_claimed_that_the_times_do_not_show(tmp_path, fields, row):
    assert re.search(rf"^  2 ranks .*{row}$", printed(simple(tmp_path, **fields), 80), re.MULTILINE)


def test_a_speed_up_counts_only_where_it_is_detectable(tmp_path):
    few, many, same = case(), case(num_classes=1000), (2e-4, 3e-3)
    parts = timed(few, {"ignite": same}), timed(many, {"ignite": same, "custom-cpu": same})
    assert re.search(
        r"custom-cpu 14\d× \(a tie in 1 of 2 cases\); ignite no detectable difference\.",
        flowing(stored(tmp_path, [few, many], *parts)),
    )


@pytest.mark.parametrize("length", [10, 20, 30, 50])
def test_long_names_cost_columns_and_are_never_cut(tmp_path, length):
    first, second = "a" * length, "b" * length
    text = printed(simple(tmp_path, {first: (1e-6, 1e-6)}, impls=[first, second]), 80)
    table = text.partition("A round is")[0]
    assert re.search(rf"^  2 ranks +{first} .*\d×.*\s+(over )?{second}$", table, re.MULTILINE)
    assert max(map(cell_len, table.splitlines())) <= 80


def test_failures_skips_and_notes_are_all_there(full):
    text = flowing(full)
    expected = [
        "wrong ignite accuracy 2 ranks, empty-rank it was wrong rank 0 got 1.5; rank 1 got 4.609e+18;",
        f"reproduce: python {full.path}/reproducers/ignite.py",
        "wrong mine accuracy metric-only",
        "hang torchmetrics: accuracy (one-rank-updates)",
        "custom-cuda (3 checks of accuracy in metric-only): it was skipped",
        "ignite † ",
        "On a GPU, update() would wait for the device in python-float. That is predicted without a GPU",
        *(caveat for caveat in caveats(ReportData(full)) if caveat != PREDICTED_SYNCS),
        "Failed. ",
        f"Details: metricbench report {full.path} --verbose",
    ]
    assert [part for part in expected if part not in text] == []
    assert PREDICTED_SYNCS in printed(full, 120, verbose=True)


@pytest.mark.parametrize("state", ["finished", "interrupted"])
def test_what_qualifies_a_pass_is_said(tmp_path, state):
    checks = verdict(oracle="one-process"), verdict(scenario="nccl-rules", reason=PREDICTED)
    text = flowing(stored(tmp_path, [], *checks, kind="verify", unused=['the workload "w"'], state=state))
    assert ONE_PROCESS in text
    assert 'No check used the workload "w".' in text
    assert "The verdicts of nccl-rules are predicted with a fake CUDA device" in text


def test_a_predicted_failure_is_called_that_in_one_line_too(tmp_path):
    refused = verdict(status="error", scenario="nccl-rules", reason=f"{PREDICTED}: refused", allowed=True)
    assert f"error mine: accuracy (nccl-rules), {PREDICTED}" in flowing(stored(tmp_path, [], refused))


def test_an_exception_is_quoted_once(tmp_path):
    exception = "ValueError: no such luck"
    skipped = verdict(
        status="skipped", scenario="nccl-rules", reason=f"not tried: rank 0 raised: {exception}"
    )
    parts = (
        raised("mine", exception),
        raised("twin", exception),
        raised("zero", f"{exception} at all"),
        skipped,
    )
    text = flowing(stored(tmp_path, [], *parts))
    assert text.count(exception) == 2
    assert f"error zero accuracy 2 ranks, even rank 0 raised in update(): {exception} at all" in text
    assert text.count("the same exception as mine in accuracy (2 ranks, even)") == 2


def test_of_many_failures_none_is_dropped(tmp_path):
    failed = [verdict(f"impl-{number}", "wrong", reproducer="a.py") for number in range(20)]
    text = printed(stored(tmp_path, [], *failed, Records(files={"a.py": b""})), 80)
    assert sorted(re.findall(r"impl-\d+", text.partition("Notes")[0])) == sorted(one.impl for one in failed)
    assert text.count("reproduce:") == 6


def test_of_many_skips_those_that_left_code_unchecked_are_kept(tmp_path):
    common = [
        verdict(status="skipped", scenario=f"s{number}", reason=f"reason {number}", world_size=size)
        for number in range(8)
        for size in (1, 2)
    ]
    text = flowing(
        stored(tmp_path, [], verdict(), *common, verdict("other", "skipped", reason="no compiler"))
    )
    assert "other (1 check of accuracy in even): no compiler" in text
    assert "10 more checks were skipped for 5 other reasons, in s3, s4, s5, s6 and s7." in text


@pytest.mark.parametrize("verbose", [False, True])
def test_a_passed_verify_does_not_miss_timings(tmp_path, verbose):
    only = case(workload="predictions")
    run = stored(tmp_path, [only], verdict("ignite", case=only), verdict("ignite"), kind="verify")
    text = " ".join(printed(run, 80, verbose=verbose).split())
    assert "Passed. 2 of 2 checks passed." in text
    assert "No implementation" not in text
    assert headline.paragraphs(ReportData(run)) == {}
    assert verbose or "Checked accuracy in 1 scenario and on predictions, at 2 ranks." in text
