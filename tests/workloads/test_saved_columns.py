"""Which column is which, and how class names become numbers."""

import re
import shlex

import numpy as np
import pytest
import torch

from metricbench import UsageError
from metricbench.config.request import parse_columns
from metricbench.workloads.saved import describe, read

BOTH = "label,probability,prediction\n1,0.75,1\n0,0.25,0\n1,0.375,0\n"
TWO_TARGETS = "label,groundtruth,probability\n1,1,0.75\n0,0,0.25\n0,1,0.375\n"
SCORES, LABELS = [0.75, 0.25, 0.375], [1, 0, 1]


@pytest.fixture
def saved(tmp_path):
    """Saves text as a CSV file, or a dictionary as an archive."""

    def save(content, suffix=".npz"):
        path = tmp_path / ("saved.csv" if isinstance(content, str) else f"saved{suffix}")
        if isinstance(content, str):
            path.write_text(content)
        elif suffix == ".npz":
            np.savez(path, **content)
        else:
            torch.save(content, path)
        return path

    return save


def result(path, kind, params=None, **columns):
    """The predictions, with one-hot scores as labels; the targets; and the notes."""
    preds, target = read(path, kind, params or {}, columns)
    notes = " ".join(describe(path, kind, params or {}, columns).notes)
    return getattr(preds, "labels", preds).tolist(), target.tolist(), notes


@pytest.mark.parametrize(
    ("content", "kind", "preds", "note"),
    [
        (
            BOTH,
            "classification",
            [1, 0, 0],
            'preds is read from "prediction" and not from "probability", since it holds labels',
        ),
        (BOTH, "binary", SCORES, '"probability" and not from "prediction", since it holds probabilities'),
        (BOTH, "ranking", SCORES, "To change that, pass --column preds=prediction"),
        ("y,logit,prob\n1,2,.75\n0,-1,.25\n1,-.5,.375\n", "ranking", SCORES, '"prob" and not from "logit"'),
        ("y,pred_label,pred_prob\n1,1,.75\n0,0,.25\n1,0,.375\n", "ranking", SCORES, 'from "pred_prob" and'),
        ("y,p0,p1\n1,.25,.75\n0,.75,.25\n1,.625,.375\n", "binary", SCORES, "the score of class 1"),
        ("y,prob_positive\n1,.75\n0,.25\n1,.375\n", "binary", SCORES, ""),
        ("y,pred,prob\n1,1,.75\n0,0,.875\n1,0,.625\n", "binary", [1, 0, 0], '"prob" is the confidence in'),
        ("y,preds,prob\n1,1,.75\n0,0,.25\n1,0,.375\n", "binary", [1, 0, 0], "its name fits better"),
        (
            "label,class,pred\n1,5,1\n0,6,0\n1,7,0\n",
            "classification",
            [1, 0, 0],
            '"label" and not from "class"',
        ),
        ("label,truth,pred\n1,1,1\n0,0,0\n1,1,0\n", "classification", [1, 0, 0], "the same information"),
        (
            "label,truth,pred\ndog,1,1\ncat,0,0\ndog,1,0\n",
            "classification",
            [1, 0, 0],
            'target is read from "truth"',
        ),
        (
            "label,actual,pred\na,1,.75\nb,0,.25\nc,1,.375\n",
            "regression",
            SCORES,
            'target is read from "actual"',
        ),
        ("y,score_a,score_b,pred\n1,.1,.2,1\n0,.1,.2,0\n1,.1,.2,0\n", "classification", [1, 0, 0], ""),
        ({"label": LABELS, "probs": SCORES, "predicted": [1, 0, 0]}, "binary", SCORES, 'read from "probs"'),
        (
            {"label": LABELS, "logits": np.eye(3) * 2, "probs": np.eye(3)},
            "class-probabilities",
            np.eye(3).tolist(),
            '"probs" and not from "logits"',
        ),
    ],
)
def test_the_metric_settles_the_column_and_a_note_says_so(saved, content, kind, preds, note):
    *found, notes = result(saved(content), kind)
    assert found == [preds, LABELS]
    assert note in notes if note else not notes


@pytest.mark.parametrize(
    ("content", "kind", "flags", "preds"),
    [
        (TWO_TARGETS, "binary", "--column target=groundtruth", SCORES),
        (
            "label,groundtruth\n1,1\n0,0\n0,1\n",
            "classification",
            "--column preds=label --column target=groundtruth",
            [1, 0, 0],
        ),
        (
            "label,prediction,probability\n1,1,.75\n0,0,.25\n1,0,.375\n",
            "regression",
            "--column preds=probability",
            SCORES,
        ),
        (
            "label,Ground Truth,prob\n1,1,.75\n0,0,.25\n0,1,.375\n",
            "binary",
            "--column target='Ground Truth'",
            SCORES,
        ),
        ({"label": [0, 0, 0], "truth": LABELS, "score": SCORES}, "ranking", "--column target=truth", SCORES),
    ],
)
def test_otherwise_the_refusal_shows_flags_that_work(saved, content, kind, flags, preds):
    with pytest.raises(UsageError, match=f"could each be the .*: {re.escape(flags)}$"):
        read(saved(content), kind, {})
    *found, notes = result(saved(content), kind, **parse_columns(shlex.split(flags)[1::2]))
    assert found == [preds, LABELS]
    assert "as you asked." in notes


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (
            "Results\nid;Is Spam;My Guess\n7;1;0,75\n8;0;0,25\n9;1;0,375\n",
            {"preds": "my_guess", "target": "Is Spam"},
        ),
        ("preds,target,other\n0,1,.75\n0,0,.25\n0,1,.375\n", {"preds": "other"}),
        ("label,truth\n.75,1\n.25,0\n.375,1\n", {"preds": "label"}),
        ({"arr_0": LABELS, "arr_1": SCORES}, {"preds": "arr_1", "target": "arr_0"}),
    ],
)
def test_any_column_can_be_named(saved, content, columns):
    assert result(saved(content), "binary", **columns)[:2] == (SCORES, LABELS)


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (BOTH, {"preds": "probabilty"}, '"probabilty" was chosen for preds, .* Did you mean "probability"'),
        (BOTH, {"preds": "label", "target": "label"}, '"label" was chosen for two inputs'),
        ("x,x,y\n1,0,1\n", {"preds": "x"}, '2 columns are called "x"'),
        ("pred,pred,y\n1,0,1\n", {}, "could each be the input preds. Rename all but one"),
        ("guess,label\n1,1\n", {}, 'input preds. The file has "guess", "label". .* --column preds=NAME$'),
        ("guess,answer\n1,1\n", {}, "--column preds=NAME --column target=NAME$"),
        # A bad cell in the right column does not make another column the right one.
        (BOTH.replace("0.25", "inf"), {}, 'line 3: "probability" is inf'),
        (BOTH.replace("0.25", "25"), {}, 'line 3: "probability" is 25'),
        (BOTH.replace("0.25", "n/a"), {}, "line 3: \"probability\" is 'n/a'"),
    ],
)
def test_columns_that_cannot_be_found_are_refused(saved, content, columns, message):
    with pytest.raises(UsageError, match=message):
        read(saved(content), "binary", {}, columns)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("probability,label\n1,1\n0.25,0\n", "line 3: .* holds probabilities, .* --metric binary_accuracy"),
        ("probability,label\n0.75,dog\n0.25,cat\n", "line 2: .* holds probabilities, .* binary_f1"),
        ("probability,label\n0.75,2\n0.25,0\n", "holds one probability .* more than two"),
        ("logit,label\n1.5,1\n-0.25,0\n", "save their sigmoid"),
        ("pred,label\n1.5,1.25\n", "regression metrics, such as --metric mse"),
        ("pred,label\n1,0.75\n", '"label" is 0.75, .* These are probabilities: .* --column target=NAME'),
    ],
)
def test_what_is_passed_as_labels_is_called_what_it_is(saved, content, message):
    with pytest.raises(UsageError, match=message):
        read(saved(content), "classification", {})


@pytest.mark.parametrize(
    ("content", "preds", "target", "classes"),
    [
        ("pred,y\ndog,cat\nfox,dog\ncat,cat\n", [1, 2, 0], [0, 1, 0], "cat = 0, dog = 1, fox = 2"),
        ("pred,y\n Sea_Lion ,cat\nCAT,sea lion\n", [1, 0], [0, 1], "cat = 0, sea lion = 1"),
        ("pred,y\nA+,A-\nA-,A+\n", [0, 1], [1, 0], "A+ = 0, A- = 1"),
        ("pred,y\ncat,cat.\ncat,cat\n", [0, 0], [1, 0], '"cat", "cat." count as different classes'),
        ("pred,y\na,A\nA,a\n", [1, 0], [0, 1], '"A", "a" count as different classes'),
        ("y,pred\naverage,good\ngood,none\naverage,good\n", [1, 2, 1], [0, 1, 0], "average = 0"),
        ("pred,y\nb,7\n7,b\nb,b\n", [1, 0, 1], [0, 1, 1], "7 = 0, b = 1"),
        ({"preds": ["dog", "cat"], "target": [b"cat", b"cat"]}, [1, 0], [0, 0], "cat = 0, dog = 1"),
    ],
)
def test_predicted_and_true_names_get_the_same_numbers(saved, content, preds, target, classes):
    *found, notes = result(saved(content), "classification")
    assert found == [preds, target]
    assert classes in notes


ROWS = [[0.75, 0.25, 0], [0.125, 0.5, 0.375]]


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("prob_dog,prob_cat,prob_bird", {}),
        ("P(Dog),P(Cat),P(Bird)", {}),
        ("dog score,cat score,bird score", {}),
        ("dog,cat,bird", {}),
        ("x.dog,x.cat,x.bird", {"preds": "x.*"}),
        ("prob_dog,prob_cat,prob_bird", {"preds": "prob_dog, prob_cat, prob_bird"}),
    ],
)
def test_score_columns_name_their_classes_even_one_that_no_row_has(saved, header, columns):
    path = saved(f"id,label,{header}\n1,cat,.75,.25,0\n2,dog,.125,.5,.375\n")
    *found, notes = result(path, "classification", **columns)
    assert found == [ROWS, [1, 0]]
    assert "dog = 0, cat = 1, bird = 2, in the order of the score columns" in notes.lower()


@pytest.mark.parametrize(
    ("content", "preds", "target", "note"),
    [
        (
            "y,p_b,p_a,p_max\na,.75,.25,.75\nb,.5,.5,.5\n",
            [[0.75, 0.25], [0.5, 0.5]],
            [1, 0],
            "b = 0, a = 1, in",
        ),
        (
            "y,pred,p0,p1\ncat,dog,.75,.25\ndog,cat,0,1\n",
            [[0.75, 0.25], [0, 1]],
            [1, 0],
            "dog = 0, cat = 1, in the order that makes",
        ),
        (
            "y,p0,p1\ndog,.75,.25\ncat,0,1\n",
            [[0.75, 0.25], [0, 1]],
            [1, 0],
            "are assumed to be in that order",
        ),
        (
            "y,pred,p_dog,p_cat\n0,1,.75,.25\n1,0,0,1\n",
            [[0.25, 0.75], [1, 0]],
            [0, 1],
            "cat = 0, dog = 1, in the order that makes",
        ),
        ("y,p1,p2\n2,.75,.25\n1,0,1\n", [[0.75, 0.25], [0, 1]], [1, 0], "1 = 0, 2 = 1"),
        (
            {"probs": ROWS, "labels": ["cat", "dog"], "classes": ["dog", "cat", "ox"]},
            ROWS,
            [1, 0],
            "as the file lists",
        ),
    ],
)
def test_scores_and_labels_are_matched_by_what_the_file_shows(saved, content, preds, target, note):
    *found, notes = result(saved(content), "class-probabilities")
    assert found == [preds, target]
    assert note in notes


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("y,prob_cat\ncat,.75\ndog,.25\ncat,.375\n", 'dog = 0, cat = 1, since the name "prob_cat"'),
        (
            "y,pred,prob\ncat,cat,.75\ndog,dog,.25\ncat,dog,.375\n",
            "dog = 0, cat = 1, in the order that makes",
        ),
        ("y,prob\nyes,.75\nno,.25\nyes,.375\n", '"prob" is assumed to be the score of the second'),
        ("y,p_spam,p_ham\nspam,.75,.25\nham,.25,.75\nspam,.375,.625\n", "ham = 0, spam = 1"),
    ],
)
def test_the_positive_class_is_the_one_that_the_score_belongs_to(saved, content, note):
    *found, notes = result(saved(content), "binary")
    assert found == [SCORES, LABELS]
    assert note in notes
    assert "Binary metrics treat class 1 as the positive one." in notes


def test_names_in_a_pt_file_and_an_ignored_label(saved):
    path = saved({"preds": ["dog", "cat", "cat"], "target": ["cat", "-100", "dog"]}, ".pt")
    assert result(path, "classification", {"ignore_index": -100})[:2] == ([1, 0, 0], [0, -100, 1])


def test_multilabel_targets_are_put_in_the_order_of_the_scores(saved):
    path = saved("prob_a,prob_b,is_b,is_a\n.75,.25,0,1\n.5,.5,1,1\n")
    assert result(path, "multilabel", target="is_*")[:2] == ([[0.75, 0.25], [0.5, 0.5]], [[1, 0], [1, 1]])


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        ("pred,y\ncat,cat\ndog,\n", "classification", "line 3: \"y\" is '', but no value may be missing"),
        ("pred,y\ncat,cat\nN/A,dog\n", "classification", "line 3: \"pred\" is 'N/A'"),
        ("pred,y\n1,1\n0,0\nl,1\n", "classification", "line 4: \"pred\" is 'l', which is not a number"),
        ("pred,y\n1,cat\n0,dog\n", "classification", '"y" holds class names and "pred" numbers'),
        ("pred,y\npos,positive\nneg,negative\n", "classification", "no class in common"),
        (
            "y,p_cat,p_dog\ncat,.5,.5\nfox,.5,.5\n",
            "classification",
            "line 3: .* 'fox', but the scores are for the classes",
        ),
        ("y,p0,p1,p2\ncat,.5,.5,0\ndog,0,0,1\n", "classification", "which score belongs to which class"),
        ("y,cat,dog,loss\ncat,2.5,.5,.1\ndog,1,3,.2\n", "classification", "a list or a pattern"),
        ("y,pred\ncat,dog\ndog,cat\nTotal,cat\n", "classification", 'line 4: "Total" looks like a summary'),
        ("prob,y\n.5,cat\n.25,dog\n.75,fox\n", "binary", "3 classes .* binary metrics take two"),
        ("prob,y\n.5,cat\n.25,cat\n", "binary", 'all "cat", and nothing says whether that is the positive'),
        ({"preds": np.array(["a"], object), "target": ["a"]}, "classification", r"\.astype\(str\)"),
        ({"preds": ["a"], "target": ["a"]}, "regression", "must hold real numbers, not text"),
    ],
)
def test_names_that_cannot_be_numbered_are_refused(saved, content, kind, message):
    with pytest.raises(UsageError, match=message):
        read(saved(content), kind, {})


def test_more_names_than_num_classes_are_refused(saved):
    with pytest.raises(UsageError, match=r"3 classes .* num_classes is 2"):
        read(saved("pred,y\na,b\nb,c\n"), "classification", {"num_classes": 2})
