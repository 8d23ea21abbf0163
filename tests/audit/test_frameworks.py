"""Sound and faulty metrics in Accelerate, Lightning, an ignite Engine and forked ranks, by scikit-learn."""

import sys

import pytest
from pytest import approx  # noqa: PT013
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score

import metricbench as mb
from tests.audit.auditing import LABELS, PADDED, PREDICTED, SCRIPTS, TORCHRUN, audit

ACCURACY = accuracy_score(LABELS, PREDICTED)


def test_accelerate(tmp_path):
    pytest.importorskip("accelerate")
    found = audit(tmp_path, TORCHRUN, SCRIPTS / "with_accelerate.py")
    matrix = confusion_matrix(LABELS, PREDICTED)
    once, twice = found.verdict("sound: gathered"), found.verdict("faulty: gathered and synced")
    assert (found.code, once.status, once.expected) == (1, "pass", matrix.tolist())
    assert (twice.cause, twice.expected, twice.rank_values) == (
        "same-rows",
        matrix.tolist(),
        [(2 * matrix).tolist()] * 2,
    )
    filled = [*range(37), 0, 1, 2]  # Accelerate fills the last batches with the first rows.
    for name in ("not gathered", "plain gather"):
        verdict = found.verdict(f"faulty: {name}")
        assert (verdict.cause, verdict.expected) == ("rows-repeated", approx(ACCURACY))
        assert verdict.rank_values == approx([accuracy_score(LABELS[filled], PREDICTED[filled])] * 2)


def test_lightning(tmp_path):
    pytest.importorskip("lightning")
    found = audit(tmp_path, [sys.executable], SCRIPTS / "with_lightning.py")
    sanity_check, *epochs = found.verdicts("sound: collection")
    assert (sanity_check.status, sanity_check.merge_checked) == ("skipped", True)
    assert [(one.impl, one.status, one.world_size) for one in epochs] == [("MetricCollection", "pass", 2)] * 2
    assert epochs[1].expected == approx(
        {
            "MulticlassAccuracy": accuracy_score(LABELS[:36], PREDICTED[:36]),
            "MulticlassF1Score": f1_score(LABELS[:36], PREDICTED[:36], average="macro"),
        }
    )
    padded, dropped = found.verdicts("faulty: padded")
    assert dropped.cause == "rows-dropped"  # Lightning stops at len(loader), before the pass ends itself.
    assert (found.code, padded.cause, padded.expected) == (1, "rows-repeated", approx(ACCURACY))
    assert padded.rank_values == approx([accuracy_score(LABELS[PADDED], PREDICTED[PADDED])] * 2)
    assert len(found.run.costs) == 2


def test_an_ignite_engine_under_spawn(tmp_path):
    found = audit(tmp_path, [sys.executable], SCRIPTS / "with_ignite.py")
    f1 = f1_score(LABELS, PREDICTED, average="macro")
    for name, true in (("subclass", 1 - ACCURACY), ("expression", f1)):
        assert [(one.status, one.expected) for one in found.verdicts(f"sound: {name}")] == [
            ("pass", approx(true))
        ] * 2
    for name, true in (("padded", ACCURACY), ("expression", f1)):
        verdict = found.verdict(f"faulty: {name}")
        assert (verdict.cause, verdict.expected) == ("rows-repeated", approx(true))
    assert found.verdict("faulty: expression").rank_values[0] == approx(
        f1_score(LABELS[PADDED], PREDICTED[PADDED], average="macro")
    )
    assert found.verdict("unknown: running").status == "skipped"
    assert (found.code, len(found.run.costs)) == (1, 5)

    # The subclass was defined in the script, and the expression was attached to an Engine.
    chosen = {"metrics": ["ErrorRate", "MetricsLambda"], "scenarios": "even", "world_sizes": 2}
    run = mb.verify(plugins=found.run.path / "recording", **chosen, out=tmp_path / "verify", quiet=True)
    assert run.verdicts.status.tolist() == ["pass", "pass"]


def test_three_forked_ranks_that_gather_at_the_end(tmp_path):
    found = audit(tmp_path, [sys.executable], SCRIPTS / "three_ranks.py")
    in_turn, by_rank = found.verdict("sound: in turn"), found.verdict("faulty: by rank")
    assert (in_turn.status, in_turn.expected) == ("pass", confusion_matrix(LABELS, PREDICTED).tolist())
    assert (by_rank.status, by_rank.expected) == ("wrong", None)
    assert all(part in by_rank.reason for part in ("repeats 1 row", "the script drops 1 row"))
    empty, one_shard = found.verdict("sound: an empty rank"), found.verdict("faulty: one shard")
    matrix = confusion_matrix(LABELS[:2], PREDICTED[:2], labels=range(4)).tolist()
    assert (empty.status, empty.rank_values) == ("pass", [matrix] * 3)
    assert (one_shard.cause, one_shard.rank_values[1:]) == ("rows-dropped", [None, None])
