import numpy as np
import pytest

from tests.catalog.cases import expect

LOSS = np.array([1.0, 5.0, 3.0, 3.0, 0.5, 3.0])
IMAGE = np.arange(12.0).reshape(6, 2)


def rows(order, loss=LOSS):
    return {"loss": loss[order], "image": IMAGE[order], "reconstruction": -IMAGE[order]}


def judge(name, result, k, loss=LOSS):
    return expect(name, loss, IMAGE, -IMAGE, k=k).compare(result)


@pytest.mark.parametrize("order", [[1, 2, 3], [1, 5, 2], [1, 3, 5]])
def test_any_choice_among_tied_losses_passes(order):
    assert judge("worst_examples", rows(order), k=3).passed


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (rows([2, 3, 5]), "loss: the relative error"),
        (rows([2, 1, 3]), "loss: the relative error"),
        (rows([1, 2, 2]), "at [2] repeats"),
        (rows([1, 2, 3]) | {"image": IMAGE[[1, 3, 2]]}, "at [1] do not belong to any input row"),
        (rows([2, 1, 3]) | {"loss": LOSS[[1, 2, 3]]}, "at [0] do not belong"),
        (rows([1, 2]), "loss: the shape is (2,), but should be (3,)"),
    ],
)
def test_other_choices_fail(result, reason):
    comparison = judge("worst_examples", result, k=3)
    assert not comparison.passed
    assert reason in comparison.reason


def test_fewer_rows_than_k_are_all_given():
    assert judge("best_examples", rows([4, 0, 5, 2, 3, 1]), k=8).passed


def test_a_row_that_occurs_twice_may_be_chosen_twice():
    twice = rows([1, 1, 0])
    assert expect("worst_examples", *twice.values(), k=2).compare(rows([1, 1])).passed


def test_a_nan_loss_is_the_highest():
    loss = np.array([1, np.nan, 3, 2, np.nan, 0])
    assert judge("worst_examples", rows([4], loss), k=1, loss=loss).passed
    assert judge("worst_examples", rows([1], loss), k=1, loss=loss).passed
    assert judge("best_examples", rows([5, 0], loss), k=2, loss=loss).passed


def test_half_precision_inputs_excuse_no_changed_payload():
    expectation = expect("worst_examples", LOSS, IMAGE, -IMAGE, k=1, dtype="bfloat16")
    assert not expectation.compare(rows([1]) | {"image": IMAGE[[1]] * 1.001}).passed
