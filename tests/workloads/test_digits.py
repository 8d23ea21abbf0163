import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score

from metricbench.catalog import DEFINITIONS
from metricbench.inputs import input_kind
from metricbench.inputs.batch import concatenate
from metricbench.inputs.tensors import to_numpy
from metricbench.workloads.opening import open_workload
from tests.timing.cases import live_case, timed, verify_alone


def digits_case(metric, *impls, **fields):
    classes = 10 if input_kind(DEFINITIONS[metric].inputs).has_classes else None
    return live_case(
        "digits", *impls, metric=metric, num_classes=classes, batch_size=128, batches=None, **fields
    )


def rows_of(rank, case):
    return concatenate([to_numpy(batch) for batch in open_workload(case, rank.device).batches()])


def test_accuracy_is_scikit_learns_on_the_same_predictions_at_any_world_size(launcher):
    case = digits_case("accuracy", "python-float", "torchmetrics", baselines=["no-metric", "data-only"])
    ((scores, labels),) = launcher.run(1, rows_of, case)
    assert np.array_equal(labels, load_digits().target[::3])
    right = accuracy_score(labels, scores.argmax(1))
    assert 0.9 < right < 1

    for rank, (shard_scores, shard_labels) in enumerate(launcher.run(2, rows_of, case)):
        assert np.array_equal(shard_labels, labels[rank::2])
        np.testing.assert_allclose(shard_scores, scores[rank::2], atol=1e-4)

    records, verdicts = timed(launcher, case)
    assert verdicts["python-float"].rank_values == [right, right]
    assert verdicts["torchmetrics"].status == "pass"
    assert {timings.contender: (timings.updates, bool(timings.compute)) for timings in records.timings} == {
        "python-float": (3, True),
        "torchmetrics": (3, True),
        "no-metric": (3, False),
        "data-only": (3, False),
    }


def test_every_kind_of_input_comes_from_a_model_that_has_learned(launcher):
    bounds = {
        "roc_auc": (0.95, 1),
        "r2": (0.8, 1),
        "gmrae": (1e-3, 0.5),
        "mean": (0.01, 0.5),
        "inception_score": (5, 10),
        "ssim": (0.7, 1),
    }
    cases = [digits_case(metric, "cpu-tensor", world_size=1) for metric in (*bounds, "worst_examples")]
    *scalars, examples = verify_alone(launcher, cases, cases[0].contenders[0]).verdicts
    assert {verdict.status for verdict in (*scalars, examples)} == {"pass"}
    for verdict, (low, high) in zip(scalars, bounds.values(), strict=True):
        assert low < verdict.expected < high, verdict.metric
    assert max(examples.expected["loss"]) < 0.15


def test_padding_counts_a_digit_twice_and_the_true_value_is_reported(launcher):
    cases = [
        digits_case("accuracy", "cpu-tensor", id="unpadded"),
        digits_case("accuracy", "cpu-tensor", id="padded", padding=True, loader=True),
    ]
    plain, padded = verify_alone(launcher, cases, cases[0].contenders[0]).verdicts
    assert padded.status == "pass"
    assert padded.unpadded == plain.expected
    assert padded.expected * 600 == pytest.approx(plain.expected * 599 + 1)
    assert padded.padding_error == pytest.approx(padded.expected / plain.expected - 1)
