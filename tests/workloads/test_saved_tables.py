"""A CSV as people really save one gives the clean file's rows, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

from metricbench import UsageError
from metricbench.workloads.saved import describe, read

CLEAN = "preds,target\n1234.5,1200\n-0.25,4.5\n"
ROWS = [[1234.5, -0.25], [1200, 4.5]]


@pytest.fixture
def saved(tmp_path):
    def write(content):
        path = tmp_path / "saved.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def rows(path, kind="regression", **params):
    return [column.tolist() for column in read(path, kind, params)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        "preds;target\n1234,5\xa0;1200\n-25\xa0%;4,5\n".encode("cp1252"),
        "preds (°C);target (°C)\n1\xa0234,5;1’200\n\xa0;\n-0,25;4,5\n".encode("cp1252"),
        "名前,preds,target\n表,1234.5,1200\nソ,-0.25,4.5\n".encode("shift_jis"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        "# " + CLEAN.replace(",", " "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "Predictions and labels\nRun, 2024, 12\n\n" + CLEAN + ",\n\n# done\n",
        'preds,target\n"1234,5",1200\n"-0,25","4,5"\n',
        'preds,target\n"1,234.5","1,200"\n−0.25,4.5\n',
        "preds;target\n1.234,5;1 200\n-25%;4,5\n",
        ",Y_TRUE , Prediction (kg),\n0, 1200, 1.2345E3,\n1, 4.5, -.25,\n",
        'name,preds,target\ncafé,1234.5,1200\n"a,\nb",-0.25,4.5'.encode("cp1252"),
        "preds,target\n1234.5,1200\n\ufeffpreds,target\n-0.25,4.5\n",
    ],
)
def test_every_spelling_gives_the_clean_rows(saved, content):
    assert rows(saved(content)) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("preds,target\n", "no rows below the header"),
        ("1.5,2\n3,4\n", 'no row names the columns "preds" and "target"'),
        ("pred,score,label\n1,2,3\n", '"pred", "score" could each be the input preds'),
        ("title\n\npreds,target\n1,2\n\n,3\n", 'line 6: "preds" is empty'),
        ("preds,target\n1,NaN\n", 'line 2: "target" is nan'),
        ("preds,target\n1,inf\n", "line 2: .* must be finite"),
        ("preds,target\n#N/A,\n", "line 2: \"preds\" is '#N/A'"),
        ("preds,target\n####,1\n", "line 2: \"preds\" is '####'"),
        ("preds,target\n10²,1\n", "not a number"),
        ("preds,target\n1\n", "line 2: the header has 2 cells, but this row has 1"),
        ("preds,target\n1,5,2,5\n", "line 2: .* decimal comma"),
        ("preds;target\n1.234;950\n", "line 2: .* decimal mark or separates thousands"),
        ('preds,target\n"1,234",950\n', "line 2: .* decimal mark or separates thousands"),
        ("preds;target\n0,5;1\n0.5;1\n", 'line 3: .* with "," as the decimal mark'),
        ("id,preds,target\n1,2,3\nTotal,2,3\n", 'line 3: "Total" looks like a summary'),
        (b"PK\x03\x04\0\0", "not a text file"),
        (CLEAN.encode("utf-32"), "not a text file in UTF-8 or UTF-16. Save the file as UTF-8"),
        (CLEAN.encode("utf-16-le"), "not a text file in UTF-8 or UTF-16. Save the file as UTF-8"),
        (CLEAN.encode("utf-16")[:-1], "not a text file in UTF-8 or UTF-16. Save the file as UTF-8"),
        (
            "preds,target\n1,\u20132\n".encode("cp1252"),
            'line 2: "target" holds a character that is not UTF-8. Save',
        ),
    ],
)
def test_what_cannot_be_read_one_way_is_refused_with_the_line(saved, content, message):
    with pytest.raises(UsageError, match=rf"saved\.csv: .*{message}"):
        rows(saved(content))


def test_scores_are_ordered_by_their_numbers_and_other_columns_ignored(saved):
    path = saved("fold;logit 1;Label;logit 0;pred;logit 2\n3;0,5;2;-inf;1;0,25\n")
    assert rows(path, "classification") == [[[-np.inf, 0.5, 0.25]], [2]]
    assert describe(path, "classification", {}).num_classes == 3


def test_a_pandas_frame_reads_back_exactly(saved):
    scores = np.random.default_rng(0).dirichlet(np.ones(12), size=5)
    frame = pd.DataFrame(scores)
    assert rows(saved(frame.to_csv()), "probabilities") == [scores.tolist()]
    assert rows(saved(frame.to_csv(sep=";", decimal=",")), "probabilities") == [scores.tolist()]
    assert rows(saved(frame.assign(y=11).to_csv()), "classification") == [scores.tolist(), [11] * 5]


def test_a_first_row_of_probabilities_is_not_taken_for_a_header(saved):
    with pytest.raises(UsageError, match="no row names"):
        rows(saved("0,1\n0.5,0.5\n"), "probabilities")


def test_true_and_false_are_labels(saved):
    assert rows(saved("score,label\n0.5,True\n0.25,FALSE\n"), "ranking") == [[0.5, 0.25], [1, 0]]


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("classification", "p0,p1,y\n.5,.5,1\n.5,.5,2\n", 'line 3: "y" is 2, but labels are .* 0 to 1'),
        ("classification", "p1,p2,y\n.5,.5,1\n", "must be numbered from 0 to 1"),
        (
            "classification",
            "p0,p1,logit0,logit1,y\n1,0,2,0,1\n",
            r"could each be the input preds. .* --column preds='logit\*'",
        ),
        ("classification", "pred,y\n0.73,1\n", "line 2: .* roc_auc"),
        ("regression", "pred,y\ncat,cat\n", "line 2: \"pred\" is 'cat', .* Class names suit"),
        ("ranking", "score,y\n0.5,1\n-1.5,0\n", "line 3: .* sigmoid"),
        ("ranking", "score,y\n0.5,-1\n", 'line 2: "y" is -1'),
        ("probabilities", "p0,p1\n.5,.5\n.5,.1\n", "line 3: .* sums to 0.6"),
        ("examples", "loss\n1\n", "cannot hold images"),
    ],
)
def test_values_outside_their_kind_are_refused_with_the_line(saved, kind, content, message):
    with pytest.raises(UsageError, match=message):
        rows(saved(content), kind)


def test_class_names_in_a_legacy_code_page_are_told_apart(saved):
    path = saved("pred,y\ncafé,café\xa0\nthé,café\n".encode("cp1252"))
    preds, target = read(path, "classification", {})
    assert (preds.labels.tolist(), target.tolist()) == ([0, 1], [0, 0])


@pytest.mark.parametrize(
    ("kind", "scores"), [("ranking", ["score", ".9", ".2"]), ("classification", ["p0,p1", ".1,.9", ".8,.2"])]
)
def test_scores_are_not_matched_to_class_names_by_the_order_of_a_legacy_code_page(saved, kind, scores):
    """KOI8-R has "да" before "вы", and Unicode after it."""
    text = "{},y\n{},да\n{},вы\n".format(*scores)
    assert rows(saved(text), kind)[1] == [1, 0]
    with pytest.raises(UsageError, match=r"sorted order is unknown, .* Save the file as UTF-8"):
        rows(saved(text.encode("koi8-r")), kind)
