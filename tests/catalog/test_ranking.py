"""The references for ROC AUC of several classes or labels, against scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import metricbench as mb

from .cases import draw, expect, value


def rounded(scores):
    return np.round(scores * 8) / 8


@pytest.mark.parametrize("average", ["macro", "weighted", "none"])
def test_classes(average):
    scores, labels = draw("multiclass_roc_auc")
    theirs = None if average == "none" else average
    expected = roc_auc_score(labels, scores, multi_class="ovr", average=theirs)
    assert value("multiclass_roc_auc", scores, labels, average=average) == pytest.approx(expected, 1e-12)
    tied = roc_auc_score(np.eye(7)[labels], rounded(scores), average=theirs)
    assert value("multiclass_roc_auc", rounded(scores), labels, average=average) == pytest.approx(tied, 1e-12)


@pytest.mark.parametrize("average", ["macro", "micro", "weighted", "none"])
def test_labels(average):
    scores, labels = draw("multilabel_roc_auc")
    labels[:150, 0] = 0
    for given in (scores, rounded(scores)):
        expected = roc_auc_score(labels, given, average=None if average == "none" else average)
        assert value("multilabel_roc_auc", given, labels, average=average) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("name", ["multiclass_roc_auc", "multilabel_roc_auc"])
def test_only_the_order_of_a_columns_scores_matters(name):
    scores, labels = draw(name)
    steps = np.digitize(scores, np.quantile(scores, [0.2, 0.4, 0.6, 0.8]))
    extreme = np.array([-np.inf, -0.0, 0.0, 1e300, np.inf])[steps]
    assert value(name, extreme, labels) == value(name, steps - (steps > 1), labels)


def test_an_absent_class_is_in_no_average_and_has_no_value_of_its_own():
    scores, labels = draw("multiclass_roc_auc")
    labels = labels.clip(1)
    for average in ("macro", "weighted"):
        expected = roc_auc_score(np.eye(7)[labels][:, 1:], scores[:, 1:], average=average)
        assert value("multiclass_roc_auc", scores, labels, average=average) == pytest.approx(expected)
    with_zero = expect("multiclass_roc_auc", scores, labels).compare(
        value("multiclass_roc_auc", scores, labels) * 6 / 7
    )
    assert not with_zero.passed
    assert "counting an absent class as 0; leaving that class out gives" in with_zero.reason
    by_class = expect("multiclass_roc_auc", scores, labels, average="none")
    assert (by_class.defined, np.isnan(by_class.value).tolist()) == (False, [True] + [False] * 6)
    assert not expect("multiclass_roc_auc", scores, labels * 0).defined


def test_ignored_labels_count_nowhere_and_any_other_nan_leaves_no_value():
    scores, labels = draw("multilabel_roc_auc")
    kept = np.arange(labels.size).reshape(labels.shape) % 3 > 0
    expected = [roc_auc_score(*(one[kept[:, at], at] for one in (labels, scores))) for at in range(7)]
    scores[~kept], labels[~kept] = np.nan, -1
    assert value("multilabel_roc_auc", scores, labels, ignore_index=-1) == pytest.approx(np.mean(expected))
    assert not expect("multilabel_roc_auc", scores, labels.clip(0)).defined
    scores, labels = draw("multiclass_roc_auc")
    expected = roc_auc_score(np.eye(7)[labels[labels > 0]][:, 1:], scores[labels > 0, 1:])
    assert value("multiclass_roc_auc", scores, labels, ignore_index=0) == pytest.approx(expected)


def test_classes_have_no_micro_average():
    with pytest.raises(mb.UsageError, match='average cannot be "micro"'):
        mb.create("multiclass_roc_auc", "cpu-tensor", num_classes=3, average="micro")
