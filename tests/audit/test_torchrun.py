"""Plain loops under torchrun. The true values come from scikit-learn."""

import json
import re
import shlex
import subprocess

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score

import metricbench as mb
from tests.audit.auditing import LABELS, PREDICTED, SCRIPTS, TORCHRUN, audit
from tests.program import metricbench

ACCURACY = accuracy_score(LABELS, PREDICTED)
MATRIX = confusion_matrix(LABELS, PREDICTED)
BY_RANK = [accuracy_score(LABELS[rank::2], PREDICTED[rank::2]) for rank in range(2)]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return audit(tmp_path_factory.mktemp("sound"), TORCHRUN, SCRIPTS / "loops.py", "sound")


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    return audit(tmp_path_factory.mktemp("faulty"), TORCHRUN, SCRIPTS / "loops.py", "faulty", "unknown")


def test_a_sound_script_passes(sound):
    assert (sound.code, sound.run.ok) == (0, True)
    assert [one.status for one in sound.values] == ["pass"] * 16
    assert set(sound.run.verdicts.status) == {"pass"}
    assert sound.numbers("values")
    assert set(sound.run.verdicts.scenario) == {"audit"}
    assert set(sound.run.verdicts.world_size) == {2}


@pytest.mark.parametrize(
    "name",
    [
        "exact shards",
        "padding cut off",
        "padding ignored",
        "only rank 0 updates",
        "two datasets, and a number on rank 0 alone",
        "gathered at the end",
        "every other batch",
        "local progress, then merged",
        "own meter",
        "mb.create",
        "mb.module",
        "a ratio of doubled rows",
    ],
)
def test_the_true_value_of_a_sound_loop(sound, name):
    assert sound.verdict(f"sound: {name}").expected == approx(ACCURACY)


def test_padding_that_is_given_no_weight_is_no_finding(sound):
    assert sound.verdict("sound: padding given no weight").expected == approx(LABELS.mean())


def test_equal_rows_are_not_taken_for_repeats(sound):
    assert sound.verdict("sound: equal rows").expected == 8


def test_a_wrapper_counts_once_and_each_epoch_is_judged(sound):
    first, second = sound.verdicts("sound: wrapper")
    assert (first.impl, first.compute, second.compute) == ("ClasswiseWrapper", 1, 2)
    assert list(second.expected.values()) == approx(f1_score(LABELS, PREDICTED, average=None))


def test_a_metric_that_the_catalogue_lacks_can_still_be_timed_fused(sound):
    plugin = (sound.run.path / "recording" / "catalogue.py").read_text()
    registered = re.findall(r"implementation\('ClasswiseWrapper', name=.([\w-]+)", plugin)
    assert registered == ["torchmetrics-fused"]


def test_doubled_rows_that_leave_a_ratio_right_get_a_note(sound):
    (note,) = (note for note in sound.run.manifest.notes if "counts each row 2 times" in note)
    assert sound.verdict("sound: a ratio of doubled rows").metric in note


def test_only_a_fault_that_may_matter_gets_a_note(sound):
    notes = [note for note in sound.run.manifest.notes if "has the right value" in note or "together" in note]
    assert len(notes) == 2
    assert "FirstRankMeter" in notes[0]
    assert "was judged on 2 datasets together" in notes[0]


def test_the_script_prints_what_it_prints_without_an_audit(sound, tmp_path):
    command = [*TORCHRUN, SCRIPTS / "loops.py", "sound"]
    alone = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True, timeout=300)
    assert "next random number" in sound.output
    assert sound.output == alone.stdout


def test_the_values_in_the_verdicts_are_those_that_the_script_printed(faulty):
    printed = json.loads(faulty.output.partition("values:")[2].partition("next random")[0])
    stored = [one.rank_values[0] for one in faulty.values if one.rank_values]
    assert stored == printed


def test_a_repeated_row(faulty):
    verdict = faulty.verdict("faulty: three hits")
    assert (faulty.code, verdict.status, verdict.cause, verdict.impl) == (
        1,
        "wrong",
        "rows-repeated",
        "MeanMetric",
    )
    assert (verdict.rank_values, verdict.expected) == ([0.5, 0.5], approx(1 / 3))


def test_a_repeated_row_that_moves_the_value_by_less_than_the_tolerance(faulty):
    verdict = faulty.verdict("faulty: one row in many")
    assert (verdict.cause, verdict.expected) == ("rows-repeated", approx(25_001 / 50_001, rel=2e-7))
    assert verdict.error < 1e-4


def test_a_shuffled_collection_behind_workers(faulty):
    verdict = faulty.verdict("faulty: collection")
    assert (verdict.impl, verdict.cause) == ("MetricCollection", "rows-repeated")
    assert verdict.expected == approx(
        {"accuracy": ACCURACY, "f1": f1_score(LABELS, PREDICTED, average="macro")}
    )


def test_repeats_among_texts(faulty):
    verdict = faulty.verdict("faulty: texts")
    assert (verdict.cause, verdict.rank_values[0], verdict.expected) == ("rows-repeated", 3 / 8, 3 / 6)


def test_repeats_among_detection_targets(faulty):
    verdict = faulty.verdict("faulty: detection targets")
    assert (verdict.cause, verdict.rank_values[0], verdict.expected) == ("rows-repeated", 13 / 4, 12 / 3)


def test_repeats_whose_copies_differ_have_no_true_value(faulty):
    verdict = faulty.verdict("faulty: dropout")
    assert (verdict.cause, verdict.expected) == ("rows-repeated", None)


def test_a_setting_that_the_script_changes_is_no_finding(faulty):
    first, second = faulty.verdicts("unknown: setting changed")
    assert (first.status, second.status) == ("pass", "skipped")
    assert "the script changes the metric's top_k" in second.reason


def test_repeats_among_flattened_rows(faulty):
    verdict = faulty.verdict("faulty: flattened")
    assert (verdict.cause, verdict.expected) == (
        "rows-repeated",
        approx(accuracy_score(LABELS[:35], PREDICTED[:35])),
    )


@pytest.mark.parametrize(
    ("name", "seen"), [("sampler drops", 36), ("loader drops", 32), ("script drops", 32)]
)
def test_dropped_rows_are_a_finding_with_no_true_value(faulty, name, seen):
    verdict = faulty.verdict(f"faulty: {name}")
    assert (verdict.status, verdict.cause, verdict.expected) == ("wrong", "rows-dropped", None)
    assert f"{seen} of the dataset's 37 rows" in verdict.reason
    assert verdict.rank_values[0] == approx(accuracy_score(LABELS[:seen], PREDICTED[:seen]))


def test_the_same_rows_on_every_rank(faulty):
    verdict = faulty.verdict("faulty: no sampler")
    assert (verdict.cause, verdict.expected) == ("same-rows", MATRIX.tolist())
    assert verdict.rank_values[0] == (2 * MATRIX).tolist()


def test_ranks_that_are_not_merged(faulty):
    verdict = faulty.verdict("faulty: never merged")
    assert (verdict.cause, verdict.rank_values, verdict.expected) == (
        "not-merged",
        approx(BY_RANK),
        approx(ACCURACY),
    )


def test_a_mean_of_means(faulty):
    verdict = faulty.verdict("faulty: mean of means")
    assert (verdict.impl, verdict.cause) == ("Meter", "merged-wrongly")
    assert (verdict.rank_values[0], verdict.expected) == approx((np.mean(BY_RANK), ACCURACY))


def test_a_missing_reset(faulty):
    first, second = faulty.verdicts("faulty: not reset")
    assert (first.status, second.cause, second.expected) == ("pass", "not-reset", MATRIX.tolist())


@pytest.mark.parametrize(("name", "cause"), [("not merged", "not-merged"), ("all rows", "same-rows")])
def test_findings_without_a_dataloader_claim_no_value(faulty, name, cause):
    verdict = faulty.verdict(f"faulty: by hand, {name}")
    assert (verdict.cause, verdict.expected) == (cause, None)


@pytest.mark.parametrize(
    ("name", "known", "merge_checked"),
    [
        ("stream", "IterableDataset", True),
        ("own datasets", "a dataset of its own", True),
        ("equal rows", "may be chance", True),
        ("filtered", "The DataLoaders repeat 1 row", True),
        ("stopped early", "stopped after 16 of the dataset's 37 rows", True),
        ("after another loader", "not given the rows of the last DataLoader", True),
        ("one group of rows", "The script gives the metric 18 of the dataset's 37 rows", True),
        ("world size in a global", "the metric keeps the world size", False),
        ("random", "The metric is random", False),
        ("one for each batch", "only inside the loop (5 times)", False),
    ],
)
def test_what_cannot_be_judged_is_no_pass_and_no_finding(faulty, name, known, merge_checked):
    verdict = faulty.verdict(f"unknown: {name}")
    assert (verdict.status, verdict.expected, verdict.merge_checked) == ("skipped", None, merge_checked)
    assert known in verdict.reason


def test_costs_count_the_scripts_own_calls(sound):
    costs = sound.run.costs.set_index("metric")
    wrapper = costs.loc[sound.verdicts("sound: wrapper")[0].metric]
    assert (wrapper.updates, wrapper.computes) == (10, 2)
    assert len(costs) == 15
    assert (costs.update_seconds > 0).all()
    assert 0 < costs.share.sum() < 1


def test_the_report_has_the_values_and_the_causes(faulty):
    for name in ("index.html", "summary.md"):
        text = (faulty.run.path / "report" / name).read_text()
        assert all(part in text for part in ("0.333333", "The sampler repeats 1 row", "not judged", "Costs"))
        assert "shard without padding" in text
    f1 = f1_score(LABELS, PREDICTED, average="macro")
    (row,) = (line.split("|") for line in text.splitlines() if r"\[f1\]" in line)
    assert float(row[5]) == approx(f1, rel=1e-5)  # A collection has a row for each key.


def test_verify_and_run_take_the_recording(faulty, tmp_path):
    recording = faulty.run.path / "recording"
    assert not (recording / "logs").exists()
    chosen = {"plugins": recording, "metrics": ["Meter", "MetricCollection"], "world_sizes": 2, "quiet": True}
    run = mb.verify(**chosen, scenarios=["uneven-rows"], out=tmp_path / "verify")
    assert dict(zip(run.verdicts.metric, run.verdicts.status, strict=True)) == {
        "Meter": "wrong",
        "MetricCollection": "pass",
    }

    (tmp_path / "brief.toml").write_text(
        "timing = { launches = 1, rounds = 1 }\nverify.scenarios = []\nprofile.enabled = false"
    )
    (note,) = (note for note in faulty.run.manifest.notes if note.startswith("To time them"))
    words = [*shlex.split(note.partition("$ metricbench run ")[2]), "--metric", "MetricCollection"]
    words += ["--world-size", "2", "--device", "cpu", "--impl", "recorded", "--impl", "cpu-tensor"]
    words += ["--impl", "torchmetrics-fused"]
    assert metricbench("run", str(tmp_path / "brief.toml"), *words, "--out", str(tmp_path / "run")) == 0
    samples = mb.load(tmp_path / "run").samples
    assert set(samples.workload) == {"own-batches"}
    assert set(samples.impl) == {"recorded", "cpu-tensor", "torchmetrics-fused"}
    assert any(note.startswith("mb.fuse(metric) can move") for note in faulty.run.manifest.notes)
    assert "faster" not in (faulty.run.path / "report" / "summary.md").read_text()
