"""The judge on its own: no process group, and the ranks' values worked out here."""

import time
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import metricbench as mb
from metricbench.inputs.batch import Rows
from metricbench.judge.evaluation import Evaluation, Judge
from metricbench.judge.expectation import HALF_TOLERANCE, Expectation
from metricbench.judge.one_process import OneProcess, Trial
from metricbench.judge.row_order import in_turns
from metricbench.judge.values import value_of

seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)
seeds = st.integers(0, 2**16)
layouts = st.lists(st.lists(st.integers(2, 9), min_size=1, max_size=3), min_size=2, max_size=4)
"""The rows of each batch of each rank."""


class Keeps:
    """Keeps its rows, and computes `function` of them."""

    def __init__(self, function):
        self.function = function
        self.reset()

    def reset(self):
        self.batches = []

    def update(self, *batch):
        self.batches.append(batch)

    def compute(self):
        return self.function(*map(torch.cat, zip(*self.batches, strict=True)))


def draw(seed, layout, dtype=torch.float32):
    """Each rank's batches of predictions and targets. The ranks' errors differ in size."""
    generator = torch.Generator().manual_seed(seed)
    return {
        rank: [
            (
                (torch.rand(rows, generator=generator) + 2 * rank + 1).to(dtype),
                torch.rand(rows, generator=generator).to(dtype),
            )
            for rows in sizes
        ]
        for rank, sizes in enumerate(layout)
    }


def joined(shards, *ranks):
    batches = [batch for rank in ranks or shards for batch in shards[rank]]
    return [torch.cat(column) for column in zip(*batches, strict=True)]


def judged(function, shards, results, reference=None, tolerance=None, **more):
    """Judge `results`, which is a list with one for each rank."""
    batches = in_turns({rank: list(map(Rows.of, own)) for rank, own in shards.items()})
    judge = Judge(OneProcess(lambda device, params: Keeps(function)), reference, tolerance)
    return judge.evaluate(Evaluation(batches, dict(enumerate(map(value_of, results))), **more))


def merged(function, shards):
    return [function(*joined(shards)) for _ in shards]


def unmerged(function, shards):
    return [function(*joined(shards, rank)) for rank in shards]


def mae(preds, target):
    return (preds - target).abs().mean()


def reference_of(function, **fields):
    def expect(batches, params, dtype):
        columns = zip(*(batch.expand() for batch in batches), strict=True)
        return Expectation(value_of(function(*(torch.cat(one).double() for one in columns))), **fields)

    return expect


@seeded
@given(seeds, layouts, st.booleans())
def test_merged_ranks_pass_and_unmerged_ones_do_not(seed, layout, with_reference):
    shards, reference = draw(seed, layout), reference_of(mae) if with_reference else None
    backwards = mae(*joined(shards, *reversed(shards)))
    assert judged(mae, shards, [backwards] * len(shards), reference).status == "pass"
    finding = judged(mae, shards, unmerged(mae, shards), reference)
    assert (finding.status, finding.kind, finding.first_rank) == ("wrong", "one-process", 0)
    assert finding.expected == pytest.approx(float(backwards))


@seeded
@given(seeds, layouts, st.data())
def test_the_one_rank_that_is_wrong_is_named(seed, layout, data):
    shards, rank = draw(seed, layout), data.draw(st.integers(0, len(layout) - 1))
    results = merged(mae, shards)
    results[rank] = results[rank] * 1.002
    finding = judged(mae, shards, results)
    assert (finding.status, finding.first_rank, len(finding.rank_values)) == ("wrong", rank, len(layout))


def test_a_value_that_one_process_has_too_differs_from_the_definition():
    shards = draw(0, [[4], [5]])
    finding = judged(mae, shards, merged(mae, shards), reference_of(lambda *rows: 2 * mae(*rows)))
    assert (finding.status, finding.kind) == ("wrong", "definition")


def test_the_value_without_the_padding_passes_too():
    shards = draw(0, [[4], [4, 1]])
    exact = {0: shards[0], 1: shards[1][:1]}
    unpadded = in_turns({rank: list(map(Rows.of, own)) for rank, own in exact.items()})
    given, true = (judged(mae, shards, merged(mae, one), unpadded=unpadded) for one in (shards, exact))
    assert (given.status, true.status, true.padding_error) == ("pass", "pass", 0.0)
    assert given.padding_error > 0.01
    assert given.unpadded == pytest.approx(true.rank_values[0])


WITH_CHANCE = {
    "spread": lambda *rows: {"mae": mae(*rows), "spread": torch.rand(())},
    "seconds": lambda *rows: {"mae": mae(*rows), "seconds": 1 / (time.perf_counter_ns() % 99_991 + 1)},
    "the value[1]": lambda *rows: (mae(*rows), torch.rand(())),
    "draws": lambda *rows: {"mae": mae(*rows), "draws": torch.randint(2, (50,))},
    "more/name": lambda *rows: {"more": {"mae": mae(*rows), "name": f"run {torch.randint(10**6, ())}"}},
    "at": lambda *rows: {"mae": mae(*rows), "at": time.time_ns()},
    "figure": lambda *rows: {"mae": mae(*rows), "figure": SimpleNamespace()},
}


@pytest.mark.parametrize("name", WITH_CHANCE)
@settings(seeded, max_examples=5)
@given(seeds, layouts)
def test_what_cannot_be_compared_is_named_and_the_rest_is_compared(name, seed, layout):
    function, shards = WITH_CHANCE[name], draw(seed, layout)
    right, wrong = (judged(function, shards, ranks(function, shards)) for ranks in (merged, unmerged))
    assert (right.status, right.left_out, right.random) == ("pass", [name], False)
    assert (wrong.status, wrong.left_out) == ("wrong", [name])


def test_a_random_entry_does_not_turn_off_the_reference():
    function, shards = WITH_CHANCE["spread"], draw(0, [[4], [5]])
    for reference, status in ((mae, "pass"), (lambda *rows: 2 * mae(*rows), "wrong")):
        expect = reference_of(lambda *rows, of=reference: {"mae": of(*rows), "spread": 0.5})
        assert judged(function, shards, merged(function, shards), expect).status == status


def test_a_value_that_is_all_random_is_marked_as_not_compared():
    def function(*rows):
        return mae(*rows) + torch.rand(())

    shards = draw(0, [[4], [5]])
    finding = judged(function, shards, unmerged(function, shards))
    assert (finding.random, finding.left_out, finding.expected) == (True, ["the value"], None)


@pytest.mark.parametrize("other", [lambda: torch.rand(()), SimpleNamespace])
def test_a_constant_beside_what_is_left_out_is_no_comparison(other):
    shards = draw(0, [[4], [5]])
    finding = judged(lambda *rows: {"result": other(), "level": 0.95}, shards, [{"result": 1, "level": 0.95}])
    assert (finding.random, finding.expected) == (True, None)


def test_a_constant_is_no_comparison_beside_an_entry_that_is_random_on_later_batches_alone():
    def function(preds, target):
        return {"result": mae(preds, target) + torch.rand(()) * (len(preds) == 7), "level": 0.95}

    judge = Judge(OneProcess(lambda device, params: Keeps(function)))
    judge.find_left_out({}, [Rows.of(batch) for batch in draw(0, [[4, 5]])[0]])
    batches = in_turns({rank: list(map(Rows.of, own)) for rank, own in draw(1, [[3], [4]]).items()})
    assert judge.evaluate(Evaluation(batches, {0: value_of({"result": 1, "level": 0.95})})).random


def test_the_reference_decides_for_a_metric_that_declines_to_run_in_one_process():
    def function(*rows):
        raise mb.Unsupported("it needs a process group")

    shards = draw(0, [[4], [5]])
    found = [judged(function, shards, ranks(mae, shards), reference_of(mae)) for ranks in (merged, unmerged)]
    assert [(one.status, one.random) for one in found] == [("pass", False), ("wrong", False)]


def test_noise_far_below_the_tolerance_excuses_nothing():
    def function(*rows):
        return mae(*rows) * (1 + 1e-5 * torch.rand(()))

    shards = draw(0, [[4], [5]])
    found = [judged(function, shards, ranks(function, shards)) for ranks in (merged, unmerged)]
    assert [(one.status, one.left_out) for one in found] == [("pass", []), ("wrong", [])]


@pytest.mark.parametrize("with_reference", [False, True])
def test_text_is_compared(with_reference):
    def function(preds, target):
        return {"rows": len(preds), "mae": f"MAE {mae(preds, target):.4f}"}

    shards = draw(0, [[4], [5]])
    reference = reference_of(lambda preds, target: {"rows": len(preds)}) if with_reference else None
    assert judged(function, shards, merged(function, shards), reference).status == "pass"
    local = [one | {"rows": 9} for one in unmerged(function, shards)]
    assert judged(function, shards, local, reference).reason.startswith("mae: the text is 'MAE ")


@pytest.mark.parametrize(
    ("got", "expected", "passed"),
    [
        ("acc 0.8227", "acc 0.8228", True),
        ("acc 0.822712", "acc 0.822719", True),
        ("acc 0.8227", "acc 0.8229", False),
        ("acc 0.82", "acc 0.83", False),
        ("50000 rows", "50001 rows", False),
        ("-0.8227", "0.8227", False),
        ("cat", "dog", False),
        (["a", "b"], ["a", "c"], False),
        ({"b", "a"}, {"a", "b"}, True),
        (0.5, "0.5", False),
        (Decimal("0.5"), 0.5, True),
    ],
)
def test_texts_may_differ_by_rounding_alone(got, expected, passed):
    assert Expectation(value_of(expected)).compare(got).passed is passed


LISTS = {
    "columns": lambda preds, target: {"preds": preds, "target": target, "rows": len(preds)},
    "matrix": lambda preds, target: torch.stack([preds, target]),
    "names": lambda preds, target: {"name": [f"row {one:.7f}" for one in target], "preds": preds},
    "records": lambda preds, target: [
        {"name": f"{t:.7f}", "pred": p} for p, t in zip(preds, target, strict=True)
    ],
    "large and small": lambda preds, target: {"preds": preds * 1e-12, "target": (target * 1e9).long()},
}


@pytest.mark.parametrize("name", LISTS)
@seeded
@given(seeds, layouts)
def test_rows_may_come_in_any_order_but_all_columns_in_the_same(name, seed, layout):
    function, shards = LISTS[name], draw(seed, layout)
    preds, target = joined(shards)
    order = np.random.default_rng(seed).permutation(len(preds))
    assert judged(function, shards, [function(preds[order], target[order])]).status == "pass"
    assert judged(function, shards, [function(preds[order], target[np.roll(order, 1)])]).status == "wrong"
    assert judged(function, shards, [function(preds, joined(shards, *reversed(shards))[1])]).status == "wrong"


def test_rows_may_come_in_any_order_with_a_reference_too():
    function, shards = LISTS["columns"], draw(0, [[2, 2], [2, 2]])
    preds, target = (one.roll(3) for one in joined(shards))
    found = [
        judged(function, shards, [function(preds, given)], reference_of(of))
        for given, of in (
            (target, function),
            (target.flip(0), function),
            (target, lambda p, t: function(t, p)),
        )
    ]
    assert [one.status for one in found] == ["pass", "wrong", "wrong"]


def test_the_order_of_classes_is_not_an_order_of_rows():
    def function(preds, target):
        return {"preds": preds, "quantiles": preds.quantile(torch.linspace(0, 1, len(preds)))}

    shards = draw(0, [[2], [2]])
    right = function(joined(shards)[0][[2, 0, 3, 1]], None)
    assert judged(function, shards, [right]).status == "pass"
    assert judged(function, shards, [right | {"quantiles": right["quantiles"].flip(0)}]).status == "wrong"


def test_a_sum_that_cancels_is_held_to_the_size_of_its_terms():
    shards = {0: [(torch.tensor([1.0, 2.0]),)], 1: [(torch.tensor([-1.0, -2.0]),)]}
    assert [judged(torch.sum, shards, [value]).status for value in (1e-6, 1e-2)] == ["pass", "wrong"]


def hits(preds, target):
    return ((preds - 2).sigmoid() > target).float().mean()


@pytest.mark.parametrize("dtype", HALF_TOLERANCE)
@pytest.mark.parametrize("with_reference", [False, True])
def test_half_precision_excuses_sums_in_it_and_not_counts(dtype, with_reference):
    def function(*rows):
        return {"hits": hits(*rows), "mae": mae(*rows), "in float32": mae(*(one.float() for one in rows))}

    shards = draw(0, [[500], [500]], getattr(torch, dtype))
    right, off = value_of(function(*joined(shards))), 1 + HALF_TOLERANCE[dtype] / 3
    reference = reference_of(function, tolerance=HALF_TOLERANCE[dtype]) if with_reference else None
    found = {key: judged(function, shards, [right | {key: right[key] * off}], reference) for key in right}
    assert {key: one.status for key, one in found.items()} == {
        "hits": "wrong",
        "mae": "pass",
        "in float32": "wrong",
    }


HALF = {
    "normalised": (lambda x, t: (x / x.norm(dim=1, keepdim=True)).argmax(1).eq(t).float().mean(), "wrong"),
    "compared by NumPy": (lambda x, t: (x.numpy() > 0.5).mean(), "wrong"),
    "added by NumPy": (lambda x, t: float(x.numpy().mean()), "pass"),
    "a ratio of sums": (lambda x, t: x[:, 0].sum() / x[:, 1].sum(), "pass"),
}


@pytest.mark.parametrize(("function", "status"), HALF.values(), ids=HALF)
def test_only_a_sum_over_rows_excuses_an_error(function, status):
    scores = torch.rand(2, 2000, 50, generator=torch.Generator().manual_seed(0)).half()
    shards = {rank: [(one, one.argmax(1) * (one[:, 0] > 0.1))] for rank, one in enumerate(scores)}
    assert judged(function, shards, [float(function(*joined(shards))) * 1.001]).status == status


def test_a_gpu_may_differ_on_products_and_on_ties_in_a_top_k_alone():
    def differs(function, scores):
        one_process = OneProcess(lambda device, params: Keeps(function))
        return one_process.run({}, [Trial((Rows.of((scores,)),), probed=True)])[0].differs_on_gpus

    distinct, tied = torch.arange(6.0).view(2, 3), torch.ones(2, 3)
    assert [differs(lambda x: x.topk(2, dim=1).indices, one) for one in (distinct, tied)] == [False, True]
    assert [differs(one, tied) for one in (lambda x: x.argmax(1), lambda x: x @ x.T)] == [False, True]


def test_a_claimed_tolerance_holds_for_counts_too():
    shards = draw(0, [[500], [500]])
    found = [judged(lambda preds, _: len(preds), shards, [1005], tolerance=one) for one in (None, 0.01)]
    assert [one.status for one in found] == ["wrong", "pass"]


def test_what_one_process_refuses_is_skipped_with_the_cause():
    finding = judged(lambda *rows: 1 / 0, draw(0, [[2], [2]]), [1.0, 1.0])
    assert (finding.status, "ZeroDivisionError" in finding.reason) == ("skipped", True)
