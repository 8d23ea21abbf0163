"""Saved predicted labels whose one-hot scores are too large to hold are verified and timed batch by batch."""

import numpy as np
import pytest

from metricbench.plugins.sources import Sources
from tests.timing.cases import live_case, statuses, timed

ROWS, CLASSES = 1001, 40_000

PLUGIN = """
import resource

import metricbench as mb


class Accuracy(mb.StatefulMetric):
    def __init__(self, ctx):
        super().__init__(ctx, {"hits": mb.State(0), "rows": mb.State(0)})
        self.started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def update(self, preds, target):
        self.add(hits=preds.gather(1, target[:, None]).sum().long(), rows=len(target))

    def finish(self, state):
        return state["hits"] / state["rows"]


@mb.implementation("accuracy", name="measuring")
class Measuring(Accuracy):
    def finish(self, state):
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - self.started
        assert grown < 100 << 10, f"the rank grew by {grown} KiB"
        return super().finish(state)


@mb.implementation("accuracy", name="dropping")
class Dropping(Accuracy):
    def update(self, preds, target):
        super().update(preds[1:], target[1:])


@mb.implementation("accuracy", name="changing")
class Changing(Accuracy):
    def update(self, preds, target):
        super().update(preds, target)
        preds.numpy()[0, -1] = 1e-9
"""


@pytest.fixture
def case(tmp_path):
    def make(*impls, rows=ROWS, classes=CLASSES, **fields):
        predicted = np.arange(rows) * 37 % 39_000
        np.savez(tmp_path / "labels.npz", preds=predicted, target=predicted + (np.arange(rows) % 4 > 0))
        shared = {"metric": "accuracy", "num_classes": classes, "batch_size": 32, "world_size": 2}
        return live_case("predictions", *impls, predictions=str(tmp_path / "labels.npz"), **shared | fields)

    return make


@pytest.fixture
def with_plugin(launcher, tmp_path):
    (tmp_path / "accuracies.py").write_text(PLUGIN)
    return launcher.replace(prepare=Sources((tmp_path / "accuracies.py",)).load)


def test_memory_follows_the_batch_and_the_values_and_bytes_are_those_of_the_scores(with_plugin, case):
    records, verdicts = timed(with_plugin, case("measuring", padding=True))
    assert statuses(verdicts) == {"measuring": "pass"}, verdicts["measuring"].reason
    assert (verdicts["measuring"].expected, verdicts["measuring"].unpadded) == pytest.approx(
        (252 / 1002, 251 / 1001)
    )
    assert records.timings[0].input_bytes == round(501 * (4 * CLASSES + 8) / 16)


def test_a_wrong_value_and_a_changed_input_are_still_caught(with_plugin, case):
    _, verdicts = timed(with_plugin, case("dropping", "changing"))
    assert statuses(verdicts) == {"dropping": "wrong", "changing": "wrong"}
    assert "changed its input: preds of batch 0" in verdicts["changing"].reason


@pytest.mark.parametrize(
    ("fields", "way_out"),
    [({"metric": "top_k_accuracy"}, "save fewer"), ({"batch_size": 100_000}, "Lower batch_size")],
)
def test_scores_that_cannot_be_held_are_refused_with_their_size(launcher, case, fields, way_out):
    _, verdicts = timed(launcher, case("cpu-tensor", rows=100_000, classes=10**8, **fields))
    assert "100,000 labels of 100,000,000 classes need" in verdicts["cpu-tensor"].reason
    assert way_out in verdicts["cpu-tensor"].reason
