"""Saved sentences reach the metric with every character as the file has it."""

import numpy as np
import pandas as pd
import pytest
import torch

from metricbench import UsageError
from metricbench.workloads.saved import describe, read

PREDS = [" the cat, sat ", "", "N/A", "007", 'he said "no"\nand left', "cafe\u0301", "average"]
TARGET = ["the cat sat", "a dog", "nan", "7", "he said no", "caf\u00e9", ""]


@pytest.fixture
def table(tmp_path):
    def save(content):
        (tmp_path / "saved.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "saved.csv"

    return save


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
def test_a_pandas_frame_reads_back_exactly(table, delimiter):
    text = pd.DataFrame({"Hypothesis": PREDS, "score": 0.5, "Reference": TARGET}).to_csv(sep=delimiter)
    assert read(table(text), "sentences", {}) == (PREDS, TARGET)


def test_archives_read_back_exactly(tmp_path):
    np.savez(tmp_path / "saved.npz", preds=PREDS, target=[one.encode() for one in TARGET])
    torch.save({"preds": PREDS, "target": [TARGET[:3], TARGET[3:]]}, tmp_path / "saved.pt")
    for name in ("saved.npz", "saved.pt"):
        assert read(tmp_path / name, "sentences", {}) == (PREDS, TARGET)
        assert describe(tmp_path / name, "sentences", {}).rows == len(PREDS)


@pytest.mark.parametrize(
    "content",
    [
        'pred_text, text\n"a, b", c d\n',
        'Predictions and labels\n\nid;text;ref;hyp\n1;other;c d;"a, b"\n',
        "label\tprediction\tlabels\nc d\ta, b\t3\n",
    ],
)
def test_usual_names_are_found(table, content):
    assert read(table(content), "sentences", {}) == (["a, b"], ["c d"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("preds,target\nyes, it is,yes\n", "line 2: .* Does a sentence contain ','"),
        ('preds\ttarget\n"no" he said\tno\n', "line 2: .* Does a sentence start with one"),
        ('preds\ttarget\na\t"open\nb\tc\n', "line 2: .* quotation mark left open"),
        ("preds target\nyes yes\n", "no header was found"),
        ("id,preds,target\n1,a,a\nTotal,,\n", 'line 3: "Total" looks like a summary'),
        ("preds,target\ncafé,cafe\n".encode("cp1252"), 'line 2: "preds" holds a character that is not UTF-8'),
    ],
)
def test_a_table_whose_sentences_are_in_doubt_is_refused(table, content, message):
    with pytest.raises(UsageError, match=message):
        read(table(content), "sentences", {})


@pytest.mark.parametrize(
    ("preds", "message"),
    [
        (["a", "b"], '"preds" has 2 and "target" has 1'),
        ([None], r"preds\[0\] is of type NoneType"),
        (torch.ones(1, 4), "must be a list of strings"),
    ],
)
def test_an_archive_without_a_string_for_each_row_is_refused(tmp_path, preds, message):
    torch.save({"preds": preds, "target": ["a"]}, tmp_path / "saved.pt")
    with pytest.raises(UsageError, match=message):
        read(tmp_path / "saved.pt", "sentences", {})
