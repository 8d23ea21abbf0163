import pytest

from metricbench.analysis import allowances
from metricbench.errors import UsageError
from metricbench.store import Verdict


def verdict(status="crash", **fields):
    names = {"metric": "roc_auc", "impl": "ignite", "contender": "ignite", "scenario": "uneven-rows"}
    return Verdict(status=status, **names | {"world_size": 2} | fields)


@pytest.mark.parametrize(
    "entry",
    ["ignite/roc_auc/uneven-rows", "ignite", "ignite/*", "*/roc_auc", "*/*/uneven-*", " ignite / roc* "],
)
def test_an_entry_allows_what_it_names(entry):
    assert allowances.is_allowed(["other/*", entry], verdict())


@pytest.mark.parametrize(
    "entry",
    [
        "ign",
        "ignite-device/*",
        "ignite/mse",
        "ignite/*/even",
        "*/uneven-rows",
        "ignit./*",
        "ignit?",
        "[i]gnite",
    ],
)
def test_an_entry_allows_nothing_else(entry):
    assert not allowances.is_allowed([entry], verdict())


def test_only_a_failure_is_allowed():
    assert not any(allowances.is_allowed(["*"], verdict(status)) for status in ("pass", "skipped"))


def test_an_entry_may_name_one_sync_strategy():
    packed, other = (verdict(impl="mine", contender=f"mine ({sync})") for sync in ("packed", "per-state"))
    assert [allowances.is_allowed(["mine (packed)"], one) for one in (packed, other)] == [True, False]
    assert all(allowances.is_allowed(["mine"], one) for one in (packed, other))


@pytest.mark.parametrize("entry", ["", "a//c", "a/b/", "a/b/c/d"])
def test_a_malformed_entry_is_refused_with_its_place(entry):
    with pytest.raises(UsageError, match=r"allow_failures\[1\]: .* is not impl/metric/scenario"):
        allowances.check(["ignite/*", entry])


def test_an_exact_entry_that_no_longer_fails_is_pointed_out_once():
    passes = [verdict("pass", world_size=size) for size in (3, 2)]
    [sentence] = allowances.stale(["ignite/roc_auc/uneven-rows"] * 2, passes)
    assert '"ignite/roc_auc/uneven-rows" no longer fails at world size 2, 3' in sentence


@pytest.mark.parametrize(
    ("entry", "verdicts"),
    [
        ("ignite/roc_auc/uneven-rows", [verdict("pass", world_size=1), verdict()]),
        ("ignite/roc_auc/uneven-rows", [verdict("skipped")]),
        ("ignite/roc_auc/empty-rank", [verdict("pass")]),
        ("ignite/roc_auc/*", [verdict("pass")]),
        ("ignite/roc_auc", [verdict("pass")]),
    ],
    ids=["still-fails", "skipped", "not-tried", "pattern", "parts-left-off"],
)
def test_no_other_entry_is_called_stale(entry, verdicts):
    assert allowances.stale([entry], verdicts) == []
