import numpy as np
import pytest
from sklearn import metrics

from metricbench import UsageError
from tests.catalog.cases import draw, expect, value

SCORES = {"precision": metrics.precision_score, "recall": metrics.recall_score, "f1": metrics.f1_score}


@pytest.fixture(params=[(200, 7), (12, 20), (50, 2)], ids=["all-classes", "absent-classes", "two-classes"])
def rows(request):
    count, classes = request.param
    scores, target = draw("accuracy", count, num_classes=classes)
    return scores, target, scores.argmax(axis=1), classes


@pytest.mark.parametrize("average", ["macro", "micro", "weighted", "none"])
@pytest.mark.parametrize("name", SCORES)
def test_averages_equal_scikit_learns(rows, name, average):
    scores, target, chosen, classes = rows
    options = {"average": None, "labels": range(classes)} if average == "none" else {"average": average}
    wanted = SCORES[name](target, chosen, zero_division=0, **options)
    assert value(name, scores, target, num_classes=classes, average=average) == pytest.approx(wanted, 1e-12)


def test_the_other_metrics_equal_scikit_learns(rows):
    scores, target, chosen, classes = rows
    wanted = {name: score(target, chosen, average="macro", zero_division=0) for name, score in SCORES.items()}
    wanted["accuracy"] = metrics.accuracy_score(target, chosen)
    wanted["cohen_kappa"] = metrics.cohen_kappa_score(target, chosen)

    def ours(name):
        return value(name, scores, target, num_classes=classes)

    assert ours("collection") == pytest.approx(wanted, 1e-12)
    assert ours("accuracy") == pytest.approx(wanted["accuracy"], 1e-12)
    assert ours("cohen_kappa") == pytest.approx(wanted["cohen_kappa"], 1e-12)
    assert ours("precision_times_recall") == pytest.approx(wanted["precision"] * wanted["recall"], 1e-12)
    assert (ours("confusion_matrix") == metrics.confusion_matrix(target, chosen, labels=range(classes))).all()


@pytest.mark.parametrize("k", [1, 3, 6])
def test_top_k_equals_scikit_learns(k):
    scores, target = draw("top_k_accuracy")
    wanted = metrics.top_k_accuracy_score(target, scores, k=k)
    assert value("top_k_accuracy", scores, target, k=k) == pytest.approx(wanted, 1e-12)


def test_top_k_takes_every_tie_break_and_nothing_else():
    scores = [[3, 2, 1], [1, 1, 1], [2, 1, 1], [3, 2, 1], [1, 1, 0]]
    expectation = expect("top_k_accuracy", np.array(scores, float), [0, 2, 1, 2, 1], num_classes=3, k=2)
    assert [hits for hits in range(6) if expectation.compare(hits / 5).passed] == [2, 3, 4]
    assert not expectation.compare(0.5).passed
    assert expectation.value == 3 / 5


def test_the_first_maximum_wins_and_nan_is_the_largest():
    scores = [[1, 1, 0], [0, np.nan, 9], [np.nan, np.nan, 0]]
    assert value("accuracy", scores, [0, 1, 0], num_classes=3) == 1
    assert value("accuracy", scores, [1, 2, 1], num_classes=3) == 0
    assert value("top_k_accuracy", scores, [0, 1, 0], num_classes=3, k=1) == 1
    assert value("top_k_accuracy", scores, [2, 0, 2], num_classes=3, k=2) == 0


@pytest.mark.parametrize("form", [np.copy, np.float32, lambda labels: labels[:, None]])
def test_predicted_labels_stand_for_scores(rows, form):
    scores, target, chosen, classes = rows
    from_scores = value("collection", scores, target, num_classes=classes)
    assert value("collection", form(chosen), form(target), num_classes=classes) == from_scores


def test_predicted_labels_give_no_top_k():
    assert value("top_k_accuracy", [0, 1], [0, 2], k=1) == 0.5
    assert not expect("top_k_accuracy", [0, 1], [0, 2], k=2).defined


def test_many_classes_need_no_square_matrix():
    assert value("f1", [0, 999_999], [0, 999_999], num_classes=1_000_000) == 1


@pytest.mark.parametrize(
    ("preds", "target", "message"),
    [
        ([0, 1], [0, 7], r"accuracy: target\[1\] is 7, but labels are whole numbers from 0 to 6"),
        ([0, 1], [-1, 0], r"target\[0\] is -1"),
        ([0.0, 0.7], [0, 1], r"preds\[1\] is 0.7"),
        (np.zeros((2, 3)), [0, 1], r"preds must have shape .* \(N, 7\), not \(2, 3\)"),
        ([0, 1], [0], "preds has 2, target has 1"),
    ],
)
def test_rows_that_are_not_classification_inputs_are_refused(preds, target, message):
    with pytest.raises(UsageError, match=message):
        expect("accuracy", preds, target)
