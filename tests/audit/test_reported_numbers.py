"""What a script prints is judged by the recording. The true values come from scikit-learn."""

import pytest
from pytest import approx  # noqa: PT013
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from metricbench.audit.verdicts import exit_code, with_allowed
from tests.audit.auditing import LABELS, PADDED, PREDICTED, SCRIPTS, TORCHRUN, audit
from tests.audit.scripts import data

ACCURACY = accuracy_score(LABELS, PREDICTED)
F1 = f1_score(LABELS, PREDICTED, average="macro")
BY_HAND = ["by_hand", "logged_by_hand", "rich_by_hand", "json_by_hand"]
RIGHT = {
    "computed_percent": 100 * F1,
    "with_leftovers": F1,
    "function_weighted": ACCURACY,
    "sklearn_exact": F1,
    "sklearn_in_turn": F1,
    "probability_in_turn": roc_auc_score(LABELS > 1, data.model(data.FEATURES)[:, -1]),
    "torcheval_in_turn": ACCURACY,
    "synced": ACCURACY,
    "perfect_f1": 1,
    "in_the_last_turn": F1,
    "merged_hits": (LABELS == PREDICTED).sum(),
}
WRONG = {
    "other_set_unreset": ("not-reset", f1_score(LABELS[:20], PREDICTED[:20], average="macro")),
    "val_with_both_stages": ("training-rows", F1),
    "reset_in_loop": ("rows-dropped", F1),
    "updated_after_loop": ("rows-dropped", None),
    "forward_mean": ("mean-of-batches", F1),
    "function_mean": ("mean-of-batches", F1),
    "sklearn_padded": ("rows-repeated", F1),
    "sklearn_by_rank": ("depends-on-ranks", None),
    "metric_by_rank": ("depends-on-ranks", None),
    "own_in_place_of_merged": ("not-merged", ACCURACY),
    "mean_of_ranks": ("merged-wrongly", F1),
    "one_rank": ("not-merged", F1),
}
NOT_JUDGED = {
    **dict.fromkeys([*BY_HAND, "merged_ratio", "coinciding_recall"], "does not come from a metric"),
    "filtered": "cannot tell whether that is intended",
    **dict.fromkeys(
        ["unpaired", "reshaped_by_rank"], "cannot check that each prediction meets its own label"
    ),
    "never_in_eval_mode": "BatchNorm1d is in training mode",
    "merged_from_two_models": "the ranks' models differ",
}


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported")
    return audit(folder, TORCHRUN, SCRIPTS / "reports.py", flags=["--allow", "training-rows"])


def test_only_evaluation_numbers_have_verdicts(reported):
    labels = {one.metric for one in reported.run.records.verdicts if one.line}
    assert labels == {*RIGHT, *WRONG, *NOT_JUDGED}
    assert reported.verdicts("training") == []


@pytest.mark.parametrize(("label", "true"), RIGHT.items())
def test_a_right_number(reported, label, true):
    for verdict in reported.numbers(label):
        assert (verdict.status, verdict.judged_by, verdict.expected) == ("pass", "recording", approx(true))


@pytest.mark.parametrize("label", WRONG)
def test_a_wrong_number_has_its_cause_its_line_and_the_true_value(reported, label):
    verdict, (cause, true) = reported.number(label), WRONG[label]
    assert (verdict.status, verdict.cause, verdict.expected) == ("wrong", cause, approx(true))
    assert verdict.line == f"{label} {verdict.rank_values[0]:.6f}"
    assert verdict.line in reported.output
    assert verdict.line in verdict.reason


@pytest.mark.parametrize(("label", "why"), NOT_JUDGED.items())
def test_a_number_that_the_recording_cannot_judge(reported, label, why):
    assert reported.number(label).status == "skipped"
    assert why in reported.number(label).reason


def test_the_values_are_those_that_were_printed(reported):
    assert [reported.number(one).rank_values[0] for one in BY_HAND] == approx([ACCURACY] * 4, abs=1e-4)
    padded = f1_score(LABELS[PADDED], PREDICTED[PADDED], average="macro")
    assert reported.number("sklearn_padded").rank_values == [approx(padded, abs=1e-6), None]


def test_results_that_are_merged_by_hand_are_no_finding(reported):
    assert reported.verdict("by hand").status == "skipped"


def test_an_accuracy_on_bfloat16_logits_that_is_1_percent_off_is_a_finding(reported):
    verdict = reported.verdict("bfloat16")
    assert (verdict.cause, verdict.error) == ("merged-wrongly", approx(0.01))


def test_a_gpu_excuses_a_small_error_in_a_ratio_and_none_in_a_count(reported):
    assert "where a GPU rounds" in reported.verdict("a ratio on a GPU").reason
    count = reported.verdict("a count on a GPU")
    assert (count.cause, count.rank_values[0] - count.expected) == ("merged-wrongly", 1)


def test_a_metric_that_is_never_reset_is_replayed_in_linear_time(reported):
    first, *later = reported.verdicts("never reset")
    assert (first.status, len(later)) == ("pass", 59)
    assert {(one.cause, one.expected) for one in later} == {("not-reset", 8)}


def test_allow_accepts_one_cause_and_no_other(reported):
    assert {one.cause for one in reported.run.records.verdicts if one.allowed} == {"training-rows"}
    assert (reported.code, reported.run.ok) == (1, False)


def test_the_exit_code_once_all_causes_are_allowed(reported):
    causes = [cause for cause, _ in WRONG.values()]
    verdicts = with_allowed(reported.run.records.verdicts, causes)
    assert (exit_code(verdicts, causes), exit_code(verdicts, [*causes, "not-judged"])) == (3, 0)
    assert exit_code([one for one in verdicts if one.metric not in NOT_JUDGED], causes) == 0


def test_a_value_with_two_faults_needs_both_allowed(reported):
    verdict = reported.number("one_rank").model_copy(update={"other_causes": ["rows-repeated"]})
    assert not with_allowed([verdict], ["not-merged"])[0].allowed
    assert with_allowed([verdict], ["not-merged", "rows-repeated"])[0].allowed


def test_the_report_has_the_numbers_and_a_way_out(reported):
    text = (reported.run.path / "report" / "summary.md").read_text().replace("\\", "")
    assert all(part in text for part in ("Reported numbers", "forward_mean", "log the object itself"))
