"""Inputs on which libraries go wrong, and the corners of the definitions."""

from math import inf, nan

import pytest
import torch
from torch import tensor

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.impls.state import SYNCS
from tests.catalog.cases import OF_TENSORS
from tests.impls.shards import ON_A_CPU, build, draw, feed, mismatch, value_of

OFFSET = [10_000.0, 10_001.0, 10_002.0, 10_003.0]
NEAR_OFFSET = [10_000.5, 10_000.5, 10_002.5, 10_002.5]
SCORED = [([0.1, 0.4, 0.35], [0, 0, 1]), ([0.8, 0.2], [1, 0])]
LOSSES = [([1.0, 5.0, 3.0],) * 3, ([2.0, 6.0, 4.0],) * 3]

# The metric, its parameters, each of two ranks' one batch (None for no batch), and the right value.
TWO_RANKS = [
    ("max_absolute_error", {}, [([1.5], [0.0]), None], 1.5),
    ("max_absolute_error", {}, [([nan], [0.0]), ([2.0], [0.0])], nan),
    ("max_absolute_error", {}, [([2.0], [0.0]), ([nan], [0.0])], nan),
    ("roc_auc", {}, SCORED, 5 / 6),
    ("average_precision", {}, SCORED, 5 / 6),
    ("cohen_kappa", {"num_classes": 2}, [([0, 1, 1], [0, 1, 0]), ([1, 0], [1, 0])], 8 / 13),
    ("gmrae", {}, [([1.0, 2.0, 3.0], [0.0, 1.0, 2.0]), ([5.0, 9.0], [4.0, 8.0])], 30**-0.2),
    ("precision", {"num_classes": 5}, [(torch.eye(5).tolist(), [0, 1, 2, 3, 4]), None], 1.0),
    ("roc_auc", {}, [([0.1, 0.9], [0, 1]), None], 1.0),
    ("r2", {}, [(NEAR_OFFSET[:1], OFFSET[:1]), (NEAR_OFFSET[1:], OFFSET[1:])], 0.8),
    ("pearson", {}, [(NEAR_OFFSET[:3], OFFSET[:3]), (NEAR_OFFSET[3:], OFFSET[3:])], 0.8**0.5),
    ("mean", {}, [([0.0] * 3, [1.0] * 3), ([4.0], [1.0])], 1.0),
    ("accuracy", {"num_classes": 2}, [([0, 1], [1, 1]), ([1], [1])], 2 / 3),
    ("worst_examples", {"k": 2}, LOSSES, [6.0, 5.0]),
    ("best_examples", {"k": 2}, LOSSES, [1.0, 2.0]),
    ("best_examples", {"k": 8}, [None, LOSSES[0]], [1.0, 3.0, 5.0]),
]


def compute_each(rank, placement, sync):
    values = []
    for name, params, batches, _ in TWO_RANKS:
        metric = build(name, placement, sync=sync, **params)
        if batches[rank.index]:
            metric.update(*map(tensor, batches[rank.index]))
        value = metric.compute()
        values.append((value["image"] if isinstance(value, dict) else value).tolist())
    return values


def update_one_rank_between_computes(rank, placement, sync):
    metric = build("accuracy", placement, sync=sync, num_classes=2)
    metric.update(tensor([0, 1]), tensor([0, 1]))
    before = float(metric.compute())
    if rank.index == 0:
        metric.update(tensor([1, 0]), tensor([0, 1]))
    return before, float(metric.compute())


def test_uneven_and_empty_ranks_give_the_right_values(launcher):
    expected = [pytest.approx(case[-1], rel=1e-12, nan_ok=True) for case in TWO_RANKS]
    with launcher.start(2) as group:
        for placement in ON_A_CPU:
            for sync in SYNCS:
                assert group.call(compute_each, placement, sync) == [expected] * 2
                assert group.call(update_one_rank_between_computes, placement, sync) == [(1.0, 2 / 3)] * 2


@pytest.mark.parametrize("placement", ON_A_CPU)
class TestOneProcess:
    def test_half_precision_errors_do_not_overflow(self, placement):
        zeros = torch.zeros(1024, dtype=torch.float16)
        assert value_of("mse", placement, zeros + 10, zeros) == 100
        assert value_of("mae", placement, zeros + 60_000, zeros - 60_000) == 120_000

    def test_small_updates_count_after_two_to_the_24_rows(self, placement):
        metric = build("accuracy", placement, num_classes=2)
        right = torch.zeros(2**18, dtype=torch.int64)
        for _ in range(64):
            metric.update(right, right)
        for _ in range(100):
            metric.update(right[:1], right[:1] + 1)
        assert metric.compute() == 2**24 / (2**24 + 100)

    @pytest.mark.parametrize("name", ["r2", "pearson", "gmrae"])
    def test_moments_survive_a_large_offset(self, placement, name):
        rows = [column + 1e8 for column in draw(name, 60, dtype="float64")]
        assert not mismatch(name, feed(build(name, placement), rows, [0, 1, 9, 60]).compute(), rows)

    @pytest.mark.parametrize(
        ("name", "first", "second", "expected"),
        [
            ("r2", [1.0], [2.0], nan),
            ("r2", [0.1] * 3, [0.1] * 3, 1.0),
            ("r2", [0.1, 0.2, 0.1], [0.1] * 3, 0.0),
            ("r2", [nan, 0.2, 0.1], [0.1] * 3, nan),
            ("pearson", [1.0, 2.0, 4.0], [0.1] * 3, nan),
            ("fractional_bias", [0.0, 1.0], [0.0, 3.0], 0.5),
            ("wave_hedges_distance", [0.0, 1.0], [0.0, 4.0], 0.75),
            ("mean_normalized_bias", [-1.0, 1.0], [0.0, 4.0], inf),
            ("gmrae", [1.0, 2.0, 3.0], [0.1] * 3, inf),
            ("mean", [1.0, 2.0], [1.0, -1.0], nan),
            ("roc_auc", [0.1, 0.2], [1, 1], nan),
            ("roc_auc", [0.1, nan, 0.3], [1, 0, 0], nan),
            ("roc_auc", [0.5, 0.5, 0.0, -0.0], [1, 0, 0, 1], 0.5),
            ("average_precision", [0.1, 0.2], [0, 0], 0.0),
            ("average_precision", [nan, 0.2], [1, 0], nan),
            ("cohen_kappa", [3, 3], [3, 3], nan),
            ("f1", [0, 1, 1], [0, 0, 0], 0.25),
        ],
    )
    def test_zero_denominators_follow_the_definition(self, placement, name, first, second, expected):
        rows = [tensor(column, dtype=torch.float64) for column in (first, second)]
        value = feed(build(name, placement), rows, [0, 1, len(first)]).compute()
        assert float(value) == pytest.approx(expected, nan_ok=True)
        assert not mismatch(name, value, rows)

    @pytest.mark.parametrize("special", [nan, inf, -inf])
    def test_nan_and_infinity_go_as_in_the_reference(self, placement, special):
        for name in OF_TENSORS:
            rows = draw(name, 20)
            rows[0].view(-1)[[2, 3, 17]] = special
            kinds = ("binary", "multilabel", "class-probabilities", "probabilities")
            if DEFINITIONS[name].inputs in kinds and abs(special) == inf:
                with pytest.raises(mb.UsageError, match="scores that are not from 0 to 1"):
                    feed(build(name, placement), rows, [0, 5, 20]).compute()
                continue
            assert not mismatch(name, feed(build(name, placement), rows, [0, 5, 20]).compute(), rows), name

    def test_tied_scores_and_losses_get_a_valid_choice(self, placement):
        for name, definition in DEFINITIONS.items():
            if definition.inputs in ("classification", "ranking", "examples"):
                first, *others = draw(name, 60)
                rows = [(first * 2).round() / 2, *others]
                assert not mismatch(name, feed(build(name, placement), rows, [0, 5, 60]).compute(), rows), (
                    name
                )

    def test_zero_probabilities_add_no_entropy(self, placement):
        assert float(value_of("inception_score", placement, torch.eye(7))) == pytest.approx(7)
