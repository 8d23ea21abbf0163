"""The custom torchmetrics metric for the extreme examples, and the wrong one that it replaces."""

from pathlib import Path

import numpy as np
import pytest

import metricbench as mb
from metricbench.inputs.batch import concatenate
from tests.catalog.cases import expect
from tests.impls.libraries.playing import feed, on_rank

TEMPTING = Path(__file__).with_name("zeros_and_cat.py")
NAMES = ["worst_examples", "best_examples"]


def batch(*losses, tag=0):
    image = np.arange(4.0 * len(losses)).reshape(-1, 1, 2, 2) + 100 * tag
    return np.array(losses, dtype=float), image, -image


SHARDS = {
    "fewer-than-k": (4, [[batch(1)], [batch(2, tag=1)]]),
    "empty-rank": (2, [[], [batch(1, 5), batch(), batch(3, tag=1)]]),
    "ties": (3, [[batch(2, 2), batch(2, tag=2)], [batch(2, 2, 2, 2, tag=1)]]),
    "k-of-one": (1, [[batch(1, 5)], [batch(2, tag=1)]]),
}


@pytest.mark.parametrize("name", NAMES)
def test_the_sound_metric_takes_awkward_shards(launcher, name):
    with launcher.start(2) as group:
        for case, (k, shards) in SHARDS.items():
            expectation = expect(name, *concatenate([*shards[0], *shards[1]]), k=k)
            for result in group.call(on_rank, name, "torchmetrics", {"k": k}, shards):
                assert expectation.compare(result).reason == "", case


def one_rank_goes_on(rank):
    metric = mb.create("worst_examples", "torchmetrics", k=2)
    feed(metric, [batch(1 + rank.index)])
    return feed(metric, [batch(9)] if rank.index == 0 else [])["loss"].tolist()


def test_the_sound_metric_has_no_stale_cache(launcher):
    assert launcher.run(2, one_rank_goes_on) == [[9, 2], [9, 2]]


def test_the_sound_metric_keeps_k_rows():
    metric = mb.create("best_examples", "torchmetrics", k=2)
    feed(metric, [batch(5, 4, 3)] * 10)
    assert [len(part) for part in metric.image] == [2]


@pytest.mark.parametrize(
    ("name", "losses"), [("worst_examples", [[5, 3], [6, 4]]), ("best_examples", [[0, 0], [0, 0]])]
)
def test_what_the_tempting_metric_computes_is_rejected(launcher_with, name, losses):
    shards = [[batch(1, 5, 3)], [batch(2, 6, 4, tag=1)]]
    expectation = expect(name, *concatenate([*shards[0], *shards[1]]), k=2)
    for result in launcher_with(TEMPTING).run(2, on_rank, name, "zeros-and-cat", {"k": 2}, shards):
        assert result["loss"].tolist() == losses
        assert expectation.compare(result).reason == "loss: the shape is (2, 2), but should be (2,)"


def test_the_verifier_rejects_the_tempting_metric_and_passes_the_sound_one(tmp_path):
    run = mb.verify(
        plugins=TEMPTING,
        metrics=NAMES,
        impls=["zeros-and-cat", "torchmetrics"],
        world_sizes=2,
        scenarios="even",
        device="cpu",
        out=tmp_path / "run",
    )
    assert set(run.verdicts[["metric", "impl", "status"]].itertuples(index=False, name=None)) == {
        (name, *outcome)
        for name in NAMES
        for outcome in [("zeros-and-cat", "wrong"), ("torchmetrics", "pass")]
    }
