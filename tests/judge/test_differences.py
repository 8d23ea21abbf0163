import numpy as np
import pytest

from metricbench.judge.differences import elements_at, largest_differences
from metricbench.judge.expectation import Expectation
from metricbench.judge.finding import Finding
from metricbench.judge.other_definitions import AnyDefinition, ChosenDefinition
from metricbench.timing.consistency import Value, with_disagreements
from metricbench.timing.gathering import Expected
from tests.records import verdict


def changed(array, **elements):
    array = array.copy()
    for name, value in elements.items():
        array[int(name.removeprefix("at"))] = value
    return array


SCORES = changed(np.ones(40), at0=0, at1=0, at2=np.nan, at3=0.01)
WORDS = np.array(["cat"] * 40, object)


@pytest.mark.parametrize(
    ("first", "second", "elements"),
    [
        (SCORES, changed(SCORES, at0=1e-12, at3=0.02, at9=1.05), {"[3]": 0.02}),
        (SCORES, changed(SCORES, at1=np.nan, at9=5), {"[1]": "nan"}),
        ({"a": {"b": WORDS}}, {"a": {"b": changed(WORDS, at7="dog")}}, {"a/b[7]": "dog"}),
        (SCORES, SCORES, {}),
        (SCORES, SCORES[1:], {}),
        (SCORES[:9], 2 * SCORES[:9], {}),
    ],
)
def test_the_element_that_differs_most_is_found_in_a_large_array(first, second, elements):
    assert elements_at(second, largest_differences(first, second)) == elements


def test_a_wrong_value_in_a_timed_case_says_how_it_differs():
    found = Expected(Expectation(SCORES)).judge(changed(SCORES, at9=2))
    assert (found.elements, found.expected_elements) == ({"[9]": 2}, {"[9]": 1})
    chosen = Expected(ChosenDefinition(0.9, setting="this", others={"that": 0.8}))
    assert [chosen.judge(np.array(one)).other_definition for one in (0.9, 0.8, 0.7)] == [None, "that", None]


def test_the_value_without_padding_is_by_the_definition_that_was_followed():
    padded, true = (AnyDefinition(a, definitions={"a": a, "b": b}) for a, b in ((0.9, 0.5), (0.8, 0.4)))
    found = Expected(padded, true).judge(np.array(0.5))
    assert (found.definition, found.unpadded) == ("b", 0.4)


def test_rivals_keep_the_values_that_were_compared_and_the_elements_in_which_any_differ():
    arrays = {"a": SCORES, "b": changed(SCORES, at9=2), "c": np.array(1.0)}
    first_epoch = Finding("pass", rank_values=["first"])
    values = {name: Value("batches", array, 1e-4, {}, first_epoch) for name, array in arrays.items()}
    marked = with_disagreements({name: verdict(name, rank_values=["last"]) for name in arrays}, values, {})
    assert [(one.disagrees_with, one.elements, one.rank_values) for one in marked] == [
        (["b", "c"], {"[9]": 1}, ["first"]),
        (["a", "c"], {"[9]": 2}, ["first"]),
        (["a", "b"], {}, ["first"]),
    ]
