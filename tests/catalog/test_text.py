"""The references of `wer` and `cer`, against jiwer and by hand."""

import jiwer
import numpy as np
import pytest

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.inputs import input_kind
from tests.catalog.cases import expect, value

SENTENCES = input_kind("sentences")
CHANGES = {
    f"{name}-{index}": change
    for name, changes in SENTENCES.perturbations().items()
    for index, change in enumerate(changes)
}
WORDS = jiwer.Compose([jiwer.SubstituteRegexes({r"\s": " "}), *jiwer.wer_default.transforms])
"""By default jiwer splits at a tab or a line break only if it is beside other white space."""
CHARACTERS = jiwer.ReduceToListOfListOfChars()
"""By default jiwer strips each sentence."""


def test_ordinary_sentences_have_jiwers_rates():
    preds, target = SENTENCES.draw(np.random.default_rng(0), 30, {})
    assert {len(one.split()) for one in target} == {20}
    assert value("wer", preds, target) == jiwer.wer(target, preds) == pytest.approx(0.15, abs=0.04)
    assert value("cer", preds, target) == jiwer.cer(target, preds)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_so_have_the_hard_ones(change):
    preds, target = change(*SENTENCES.draw_shard(np.random.default_rng(0), 30, {}, 0.5))
    preds, target = [*preds, "a"], [*target, "b"]
    assert value("wer", preds, target) == jiwer.wer(target, preds, WORDS, WORDS)
    assert value("cer", preds, target) == jiwer.cer(target, preds, CHARACTERS, CHARACTERS)


@pytest.mark.parametrize(
    ("preds", "target", "wer", "cer"),
    [
        ("kitten", "sitting", 1, 3 / 7),
        (("a b", "x"), ("a c", ""), 2 / 2, 2 / 3),
        (["a b c d"], ["a"], 3, 6),
        ([" a\tb "], ["a b"], 0, 3 / 3),
        (["cafe\u0301 \U0001f600"], ["caf\u00e9 \U0001f600"], 1 / 2, 2 / 6),
        (np.array(["a b", "a b"]), np.array(["a b", "b a"]), 2 / 4, 2 / 6),
    ],
)
def test_by_hand(preds, target, wer, cer):
    assert (value("wer", preds, target), value("cer", preds, target)) == (wer, cer)


def test_without_true_words_there_is_no_agreed_value():
    assert expect("wer", ["a"], [" "]).undefined == "the true sentences have no words"
    assert expect("cer", [""], [""]).undefined == "the true sentences have no characters"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (([["a"]], ["a"]), r"wer: preds\[0\] must be a string, not a list"),
        ((["a"], np.ones(1)), "target must be a list of strings, not a ndarray"),
        (("ab", ["a", "b"]), "preds has 1, target has 2"),
    ],
)
def test_other_inputs_are_refused(rows, message):
    with pytest.raises(mb.UsageError, match=message):
        DEFINITIONS["wer"].expect(rows, {}, "float32")
