"""Faults that ship in libraries, found by ordinary scenarios. When a release mends one, drop its row."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

# implementation, metric, scenario, world size, status
FAULTS = [
    ("ignite", "max_absolute_error", "empty-rank", 2, "wrong"),
    ("ignite", "roc_auc", "uneven-rows", 2, "crash"),
    ("ignite", "average_precision", "uneven-rows", 2, "crash"),
    ("ignite", "cohen_kappa", "uneven-rows", 2, "crash"),
    ("ignite", "gmrae", "uneven-rows", 2, "crash"),
    # Mismatched collectives end in either, by which message arrives first.
    ("ignite", "precision", "empty-rank", 2, "hang or crash"),
    ("torchmetrics", "roc_auc", "empty-rank", 2, "crash"),
    ("torchmetrics", "accuracy", "one-rank-updates", 2, "hang"),
    ("torchmetrics", "r2", "offset", 1, "wrong"),
    ("ignite", "r2", "offset", 1, "wrong"),
    ("torcheval", "r2", "offset", 1, "wrong"),
    ("ignite", "pearson", "offset", 1, "wrong"),
    ("torchmetrics", "mse", "float16", 1, "wrong"),
    ("ignite", "mse", "float16", 1, "wrong"),
    ("torcheval", "mse", "float16", 1, "wrong"),
    ("torcheval", "accuracy", "long-stream", 1, "wrong"),
    ("torcheval", "precision", "long-stream", 1, "wrong"),
    ("ignite", "rmse", "long-stream", 1, "wrong"),
    ("ignite", "wave_hedges_distance", "long-stream", 1, "wrong"),
    ("zeros-and-cat", "worst_examples", "even", 2, "wrong"),
    ("zeros-and-cat", "best_examples", "no-group", 1, "wrong"),
]


@pytest.fixture(scope="module")
def found(verify):
    """Side by side, since much of the time goes in waiting for hangs."""
    with ThreadPoolExecutor(2) as pool:
        yield {row: pool.submit(verify, row[1], row[0], [row[2]], [row[3]]) for row in FAULTS}


@pytest.mark.parametrize("row", FAULTS, ids=["-".join(row[:2]) for row in FAULTS])
@pytest.mark.slow
def test_a_librarys_fault_is_flagged(found, row):
    if row[0] == "torcheval" and not find_spec("torcheval"):
        pytest.skip("torcheval is not installed")
    [verdict] = found[row].result().verdicts
    assert verdict.status in row[-1].split(" or ")
