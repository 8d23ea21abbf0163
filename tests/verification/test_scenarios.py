"""The programs themselves, against the references alone."""

import pickle
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from metricbench.catalog import DEFINITIONS
from metricbench.inputs.tensors import to_numpy, to_tensors
from metricbench.judge.reference import Reference
from metricbench.verification.expected import Expecter
from metricbench.verification.scenarios import NAMES, SCENARIOS, DrawnSource

ONE_OF_EACH_KIND = ["f1", "roc_auc", "mse", "mean", "inception_score", "worst_examples"]


def drawn(scenario, metric, world_size=2, seed=0, smallest=1, **params):
    source = DrawnSource(DEFINITIONS[metric], params, seed, smallest)
    return list(source.programs(SCENARIOS[scenario], world_size))


def answer(program, metric):
    return Expecter(Reference(DEFINITIONS[metric])).attach(program)[0].steps[-1].expected[0]


def test_a_seed_fixes_the_programs():
    first, again, other = (
        pickle.dumps([one.steps for one in drawn("random", "f1", seed=seed)]) for seed in (0, 0, 1)
    )
    assert first == again != other


@pytest.mark.parametrize("metric", DEFINITIONS)
@pytest.mark.slow
def test_a_scenario_that_applies_has_an_agreed_answer(metric):
    """Otherwise it would be left out without a word."""
    reference = Reference(DEFINITIONS[metric])
    for scenario in set(NAMES) - {"large-batch"}:
        if found := drawn(scenario, metric):
            assert any(Expecter(reference).attach(program)[0] for program in found), scenario


@pytest.mark.parametrize("metric", ONE_OF_EACH_KIND)
@pytest.mark.parametrize("scenario", ["float16", "bfloat16"])
def test_the_reference_sees_the_very_numbers_that_the_metric_does(metric, scenario):
    for update in drawn(scenario, metric)[0].updates:
        tensors = to_tensors(update.rows.listed(), scenario, "cpu")
        for column, tensor in zip(update.rows.listed(), tensors, strict=True):
            assert (to_numpy(tensor) == column).all()


@pytest.mark.parametrize("metric", ["accuracy", "confusion_matrix", "mse", "manhattan_distance"])
def test_one_lost_row_shows(metric):
    [program] = drawn("even", metric, 3)
    *steps, last, compute = program.steps
    for lost in range(len(last.rows)):
        kept = [row for row in range(len(last.rows)) if row != lost]
        short = program.with_steps([*steps, replace(last, rows=last.rows.select(kept)), compute])
        assert not answer(program, metric).compare(answer(short, metric).value).passed


@pytest.mark.parametrize(
    "metric", ["roc_auc", "average_precision", "gmrae", "worst_examples", "best_examples"]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_window_over_many_batches_shows_at_either_end(metric, seed):
    [program] = drawn("many-batches", metric, 1, seed)
    for lost in (program.updates[0], program.updates[-1]):
        short = program.with_steps(step for step in program.steps if step is not lost)
        assert not answer(program, metric).compare(answer(short, metric).value).passed


def test_a_users_number_of_classes_is_kept():
    for scenario in NAMES:
        for program in drawn(scenario, "accuracy", num_classes=5):
            assert {update.rows.listed()[0].shape[1] for update in program.updates} == {5}


def test_the_manual_lists_every_scenario_and_marks_the_quick_ones():
    manual = (Path(__file__).parents[2] / "docs/verification.md").read_text()
    cells = [f"| `{name}` * |" if one.quick else f"| `{name}` |" for name, one in SCENARIOS.items()]
    assert [cell for cell in cells if cell not in manual] == []


@pytest.mark.parametrize("metric", ["mse", "psnr"])
def test_a_nan_comes_with_and_without_its_sign_bit(metric):
    def signs(program):
        preds = torch.cat([to_tensors(one.rows.expand(), one.dtype, "cpu")[0] for one in program.updates])
        return set(preds[preds.isnan()].signbit().tolist())

    assert list(map(signs, drawn("nan", metric))) == [{False}, {True}]


@pytest.mark.parametrize(
    "metric", ["accuracy", "binary_f1", "multilabel_f1", "perplexity", "calibration_error"]
)
def test_bools_come_with_and_without_the_label_255_ignored(metric):
    programs = drawn("bools", metric)
    assert {program.steps[0].params.get("ignore_index") == 255 for program in programs} == {False, True}
    assert all(one.rows.dataset[1].dtype == bool for program in programs for one in program.updates)


@pytest.mark.parametrize("scenario", ["float16", "cast", "odd-sizes", "large-batch", "many-batches"])
@pytest.mark.slow
def test_a_large_vocabulary_gets_fewer_rows(scenario):
    """A reference reads all the rows of a program at once."""
    for program in drawn(scenario, "accuracy", 3, smallest=3, num_classes=128_256):
        rows = sum(len(update.rows) * update.times for update in program.updates)
        assert rows * 128_256 * 4 < 1 << 30
        assert program.held_bytes < 256 << 20
