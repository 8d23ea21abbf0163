"""The references of maps, tokens, binary scores, labels and images, against scikit-learn and SciPy."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from sklearn import metrics

from metricbench import UsageError
from metricbench.catalog import DEFINITIONS
from metricbench.catalog.totals import add_up
from metricbench.inputs import pieces
from metricbench.inputs.tensors import draw_batch, to_numpy
from tests.catalog.cases import draw, expect, parameters, value

AVERAGES = ["macro", "micro", "weighted", "none"]
SKLEARN = {
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "f1": metrics.f1_score,
    "iou": metrics.jaccard_score,
}
SUMMED = [
    name
    for name, definition in DEFINITIONS.items()
    if definition.summed and definition.kind.positions_are_rows
]


def batch(name, shape, **params):
    kind, rng = DEFINITIONS[name].kind, np.random.default_rng(0)
    return to_numpy(draw_batch(kind, rng, shape, parameters(name, **params), "float32", "cpu"))


def test_an_ignored_class_is_in_no_average():
    assert value("recall", [1, 0, 2, 0], [1, 1, 2, 0], num_classes=3, ignore_index=0) == 0.75


@pytest.mark.parametrize("ignored", [None, 255, 2])
@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize("name", SKLEARN)
def test_maps_are_scored_as_their_pixels_that_are_not_ignored(name, average, ignored):
    scores, target = batch(name, (3, 5, 6), ignore_index=ignored)
    assert scores.shape == (3, 7, 5, 6)
    kept, classes = target != ignored, [one for one in range(7) if one != ignored or average == "none"]
    options = {"labels": classes, "average": None if average == "none" else average, "zero_division": 0}
    true = SKLEARN[name](target[kept], scores.argmax(1)[kept], **options)
    for columns in ((scores, target), (scores, target[:, None]), (scores.argmax(1), target)):
        assert value(name, *columns, average=average, ignore_index=ignored) == pytest.approx(true)


def test_the_other_classification_metrics_leave_out_ignored_rows():
    scores, target = draw("accuracy", ignore_index=-100)
    kept = target != -100
    assert 0 < kept.sum() < len(kept)
    true, chosen = target[kept], scores.argmax(1)[kept]
    for name, known in {
        "accuracy": metrics.accuracy_score(true, chosen),
        "top_k_accuracy": metrics.top_k_accuracy_score(true, scores[kept], k=5),
        "cohen_kappa": metrics.cohen_kappa_score(true, chosen),
        "confusion_matrix": metrics.confusion_matrix(true, chosen),
    }.items():
        assert value(name, scores, target, ignore_index=-100) == pytest.approx(known)


def test_rows_that_are_all_ignored_have_no_value():
    assert expect("accuracy", [0, 1], [255, 255], ignore_index=255).undefined == "every label is ignored"


def test_a_narrow_label_is_not_mistaken_for_a_negative_ignore_index():
    labels = np.array([156, 3], np.uint8)
    assert value("accuracy", [156, 0], labels, num_classes=200, ignore_index=-100) == 0.5


def test_calibration_error_by_hand():
    probabilities = [[0.9, 0.1], [0.8, 0.2], [0.3, 0.7], [0.0, 1.0]]
    found = value("calibration_error", probabilities, [0, 1, 1, 1], num_classes=2, bins=4)
    assert found == pytest.approx((abs(2 - 2.7) + abs(1 - 0.7)) / 4)


def test_a_confidence_on_an_edge_may_go_to_either_bin():
    probabilities, target = [[0.75, 0.25], [0.625, 0.375], [0.875, 0.125]], [0, 0, 1]
    expectation = expect("calibration_error", probabilities, target, num_classes=2, bins=4)
    assert expectation.value == pytest.approx((0.625 + 0.875) / 3)
    assert [expectation.compare(one).passed for one in (0.5, (0.375 + 0.625) / 3, 0.4)] == [True, True, False]


def test_perplexity_and_token_accuracy():
    logits, target = batch("perplexity", (4, 9), ignore_index=-100)
    logits[0, :, 3] = -np.inf
    target[target == 3] = -100
    kept = target != -100
    own = log_softmax(logits[kept].astype(float), axis=1)[np.arange(kept.sum()), target[kept]]
    assert value("perplexity", logits, target) == pytest.approx(np.exp(-own.mean()))
    assert value("token_accuracy", logits, target) == metrics.accuracy_score(
        target[kept], logits[kept].argmax(1)
    )
    target[0, 0] = 3
    assert value("perplexity", logits, target) == np.inf


@pytest.mark.parametrize("name", ["accuracy", "precision", "recall", "f1"])
def test_binary_metrics(name):
    scores, target = batch(f"binary_{name}", (5, 2, 7), ignore_index=255)
    kept, score = target != 255, SKLEARN.get(name, metrics.accuracy_score)
    found = value(f"binary_{name}", scores, target, threshold=0.625, ignore_index=255)
    assert found == pytest.approx(score(target[kept], scores[kept] > 0.625))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threshold", [0.5, 0.3, 0.7])
def test_a_score_on_the_threshold_is_negative_and_reaches_its_bin(threshold, dtype):
    scores = np.array([threshold, np.nextafter(dtype(threshold), dtype(1))], dtype)
    assert value("binary_recall", scores, [1, 1], threshold=threshold) == 0.5
    assert value("binned_roc_auc", np.array([threshold, threshold - 0.01], dtype), [1, 0], thresholds=11) == 1


def test_a_threshold_may_be_rounded_to_half_precision():
    scores = torch.tensor([0.3, 0.9], dtype=torch.bfloat16)
    expectation = expect("binary_recall", scores.float(), [1, 1], threshold=0.3, dtype="bfloat16")
    assert (scores > 0.3).tolist() == [False, True]
    assert [expectation.compare(one).passed for one in (1.0, 0.5, 0.0)] == [True, True, False]


@pytest.mark.parametrize("thresholds", [2, 9, 200])
def test_binned_curves_are_those_of_scores_rounded_down(thresholds):
    scores, target = draw("binned_roc_auc")
    scores[:3] = 0, 1, 1
    bins = np.floor(scores * (thresholds - 1))
    for name, known in (
        ("roc_auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ):
        assert value(f"binned_{name}", scores, target, thresholds=thresholds) == pytest.approx(
            known(target, bins)
        )


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize("name", ["precision", "recall", "f1"])
def test_multilabel_metrics(name, average):
    scores, target = draw(f"multilabel_{name}")
    scores[:, 0] = target[:, 0] = target[:, 1] = 0
    true = SKLEARN[name](
        target, scores > 0.5, average=None if average == "none" else average, zero_division=0
    )
    assert value(f"multilabel_{name}", scores, target, average=average) == pytest.approx(true)


def test_psnr_is_of_all_pixels_and_does_not_wrap_round():
    assert value("psnr", np.uint8([[10]]), np.uint8([[30]]), data_range=255) == pytest.approx(
        22.11, abs=0.005
    )
    preds, target = batch("psnr", (2, 3, 4, 5))
    error = metrics.mean_squared_error(target.ravel().astype(float), preds.ravel().astype(float))
    assert value("psnr", preds, target) == pytest.approx(-10 * np.log10(error))


@pytest.mark.parametrize("name", SUMMED)
def test_pieces_and_batches_add_up_to_the_whole(name, monkeypatch):
    definition, params = DEFINITIONS[name], parameters(name)
    columns = batch(name, (6, 5, 4) if definition.kind.any_shape else (60,))
    whole = definition.expect(columns, params, "float32")
    monkeypatch.setattr(pieces, "PIECE_ELEMENTS", 16)
    assert max(one[0].size for one in pieces.flat_pieces(definition.kind, columns)) <= 16
    halves = [tuple(torch.from_numpy(one[part]) for one in columns) for part in (slice(2), slice(2, None))]
    tally = add_up(definition.tally(half, params, "float32") for half in halves)
    assert whole.compare(definition.expect_tally(tally, params, "float32").value).error < 1e-12


def test_pieces_far_from_zero_and_constant_in_themselves_keep_their_spread(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ELEMENTS", 16)
    target = 1e7 + np.repeat([0.0, 1.0, 3.0], 16)
    preds = target + np.random.default_rng(0).normal(size=48)
    assert value("r2", preds, target) == pytest.approx(metrics.r2_score(target, preds), rel=1e-8)
    assert value("pearson", preds, target) == pytest.approx(np.corrcoef(preds, target)[0, 1], rel=1e-8)
    assert expect("r2", preds, np.full(48, 0.1)).undefined == "the targets are constant"


@pytest.mark.parametrize(
    ("name", "columns", "words"),
    [
        (
            "iou",
            (np.zeros((2, 7, 3, 3)), np.zeros((2, 3, 4), int)),
            r"\(2, 7, 3, 3\) and target has \(2, 3, 4\)",
        ),
        ("accuracy", (np.zeros((2, 7)), np.zeros((2, 7), int)), "predicted labels of the same shape"),
        ("perplexity", (np.zeros((2, 3, 7)), np.zeros((2, 4), int)), r"logits must have shape \(B, T, V\)"),
        ("perplexity", (np.zeros((1, 1, 7)), [[7]]), "whole numbers from 0 to 6"),
        ("binary_f1", ([2.5], [1]), "must be from 0 to 1"),
        ("calibration_error", (np.full((1, 7), 3.0), [1]), "must be from 0 to 1"),
        ("multilabel_f1", (np.zeros((2, 3)), np.zeros((2, 3), int)), r"\(N, num_labels\) = \(N, 7\)"),
        ("psnr", (np.zeros((2, 3)), np.zeros((2, 4))), "must have the same shape"),
    ],
)
def test_bad_rows_are_refused(name, columns, words):
    with pytest.raises(UsageError, match=words):
        expect(name, *columns)


@pytest.mark.parametrize(
    ("name", "params", "words"),
    [
        ("iou", {"ignore_index": 2.5}, "ignore_index must be a whole number"),
        ("binary_f1", {"ignore_index": 0}, "would leave only one label"),
        ("binary_f1", {"threshold": 1.5}, "threshold must be a number from 0 to 1"),
        ("binned_roc_auc", {"thresholds": 1}, "thresholds must be a whole number from 2"),
        ("calibration_error", {"bins": 0}, "bins must be a whole number from 1"),
        ("psnr", {"data_range": 0}, "data_range must be a number above 0"),
    ],
)
def test_bad_parameters_are_refused(name, params, words):
    with pytest.raises(UsageError, match=words):
        parameters(name, **params)


def test_optional_parameters_reach_an_implementation_only_if_given():
    assert DEFINITIONS["f1"].resolve({"num_classes": 3}) == {"num_classes": 3, "average": "macro"}
    assert DEFINITIONS["perplexity"].resolve({}) == {"ignore_index": -100}
    with pytest.raises(UsageError, match="needs num_labels, the number of labels"):
        DEFINITIONS["multilabel_f1"].resolve({})
