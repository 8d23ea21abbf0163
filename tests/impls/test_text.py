"""The own `wer` and `cer`: exact on any text, and usable wherever the other metrics are."""

import pickle
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import metricbench as mb
from metricbench.backends.fake_cuda import DEVICE, fake_cuda
from metricbench.impls.metrics import edits
from metricbench.inputs import input_kind
from tests.catalog.cases import value
from tests.impls.shards import ON_A_CPU, build, value_of

SPACES = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace()]
PARTS = ["a", "b", "\0", "\x08", "\x0e", "\x1b", "!", "\xe0", "\u2020", "\ud83d", "\ude00", "\U0001f600"]
"""Among them are the neighbours of white space, characters that share a byte with it, and surrogates."""
TEXTS = st.lists(
    st.sampled_from([*PARTS, "abcdefg", "abcdefgh" * 2, " ", " ", " "]) | st.sampled_from(SPACES)
)


def assert_one_symbol_a_word(sentences, numbered):
    assert [len(one) for one in numbered] == [len(one.split()) for one in sentences]
    pairs = set(zip(" ".join(sentences).split(), (symbol for one in numbered for symbol in one), strict=True))
    assert len(pairs) == len({word for word, _ in pairs}) == len({symbol for _, symbol in pairs})


@pytest.mark.parametrize("slot_bits", [1, 18])
@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(TEXTS.map("".join), min_size=1, max_size=4))
def test_numpy_finds_the_words_of_str_split_even_if_all_hashes_collide(slot_bits, sentences):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(edits, "_SLOT_BITS", slot_bits)
        assert_one_symbol_a_word(sentences, edits._as_characters(sentences))


def test_words_that_differ_in_any_one_byte_or_in_length_are_told_apart(monkeypatch):
    monkeypatch.setattr(edits, "_MIXERS", (np.uint64(0), np.uint64(0)))
    for size in range(1, 20):
        word = "a" * size
        sentences = [*(f"{word[:at]}b{word[at + 1 :]}" for at in range(size)), word + "\0", word]
        assert_one_symbol_a_word(sentences, edits._as_characters(sentences))


def test_every_kind_of_white_space_splits():
    sentences = [f"{space}a{space}b" for space in SPACES]
    assert [len(one) for one in edits._as_characters(sentences)] == [2] * len(SPACES)


def test_words_with_one_hash_are_different_words():
    class Colliding(str):
        def __hash__(self):
            return 1

        def split(self):
            return [Colliding(word) for word in super().split()]

    preds, target = Colliding("one two"), Colliding("one too")
    assert edits.distance(preds.split(), target.split()) == 0
    assert value_of("wer", "cpu-tensor", [preds], [target]) == 0.5


def test_a_batch_of_many_pieces_with_one_huge_sentence_has_the_references_value():
    preds, target = input_kind("sentences").draw(np.random.default_rng(0), 1500, {})
    preds[700], target[700] = "7 x", " ".join(map(str, range(200_000)))
    assert len(target[700]) > edits._MOST_CHARACTERS
    assert value_of("wer", "cpu-tensor", preds, target) == value("wer", preds, target)


@pytest.mark.parametrize("placement", ON_A_CPU)
@pytest.mark.parametrize(("name", "expected"), [("wer", 1 / 2), ("cer", 1 / 7)])
def test_the_forms_of_a_batch(name, expected, placement):
    for form in (str, lambda one: [one], lambda one: (one,), lambda one: np.array([one])):
        assert value_of(name, placement, form("the cat"), form("the hat")) == expected
    assert value_of(name, placement, {"preds": ["the cat"], "target": "the hat"}) == expected
    assert value_of(name, placement, ["a"], [""]) == torch.inf


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((["a", "b"], ["a"]), "preds has 2 rows but target has 1"),
        (("ab", ["a", "b"]), "preds has 1 rows but target has 2"),
        ((["a", None], ["a", "b"]), r"preds\[1\] is a NoneType"),
        ((["a"], [["a"]]), r"target\[0\] is a list. Give each sentence as one string"),
        (([b"a"], ["a"]), r"preds\[0\] is a bytes"),
        ((torch.ones(1, 2), ["a"]), "preds must be a list with one item for each row, not a Tensor"),
    ],
)
def test_a_wrong_batch_is_refused_and_loses_nothing(inputs, message):
    metric = build("cer")
    metric.update("ab", "ac")
    with pytest.raises(mb.UsageError, match=message):
        metric.update(*inputs)
    assert metric.compute() == 0.5


def test_a_state_on_a_gpu_is_updated_without_waiting():
    with fake_cuda() as gpu:
        metric = build("wer", "gpu-tensor", device=DEVICE)
        gpu.syncs.clear()
        metric.update(["a b"], ["a c"])
        assert gpu.syncs == []
        result = metric.compute()
        assert (result.device, result.item()) == (DEVICE, 0.5)


@pytest.mark.slow
def test_a_module_can_be_updated_in_a_compiled_step():
    metric = mb.module("wer")
    assert repr(metric) == "Wer(on cpu by rapidfuzz)"

    @torch.compile(backend="eager")
    def step(x, preds):
        metric.update(preds, target=["a b"])
        return x + 1

    for preds in (["a b"], ["a c"]):
        step(torch.ones(1), preds)
    assert (metric.compute(), metric.update_count) == (0.25, 2)


def test_jiwers_adapter_is_pickled_under_a_public_name():
    metric = mb.create("cer", "jiwer")
    metric.update("ab", "ac")
    saved = pickle.dumps(metric)
    assert (b"impls" in saved, pickle.loads(saved).compute()) == (False, 0.5)


def test_a_missing_jiwer_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "jiwer", None)
    with pytest.raises(mb.Unsupported, match="pip install jiwer"):
        mb.create("wer", "jiwer")
