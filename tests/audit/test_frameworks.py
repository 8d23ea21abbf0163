"""Sound and faulty numbers under Accelerate, the Trainer, Lightning and ignite, and in forked ranks."""

import sys
from collections import Counter

import pytest
from pytest import approx  # noqa: PT013
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score

import metricbench as mb
from metricbench.audit.one_process import one_process_command
from tests.audit.auditing import LABELS, LOSSES, PADDED, PREDICTED, SCRIPTS, audit, audit_with_reruns

ACCURACY = accuracy_score(LABELS, PREDICTED)
F1 = f1_score(LABELS, PREDICTED, average="macro")
MEAN_LOSS = approx(LOSSES.mean().item(), abs=2e-5)


@pytest.fixture(scope="module")
def hugging_face(tmp_path_factory):
    for package in ("accelerate", "transformers", "tensorboard"):
        pytest.importorskip(package)
    folder, script = tmp_path_factory.mktemp("hugging-face"), SCRIPTS / "with_hugging_face.py"
    launch = ["env", f"HF_HOME={folder}", sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    command = [*launch, "--num_processes", "2", "--main_process_port", "0", str(script)]
    return audit_with_reruns(folder, script, command, one_process_command(command))


@pytest.fixture(scope="module")
def lightning(tmp_path_factory):
    pytest.importorskip("lightning")
    script = SCRIPTS / "with_lightning.py"
    command = [sys.executable, str(script)]
    return audit_with_reruns(tmp_path_factory.mktemp("lightning"), script, [*command, "2"], [*command, "1"])


def outcomes(found, label):
    return [(one.cause or one.status, one.judged_by) for one in found.numbers(label)]


def test_metrics_under_accelerate(hugging_face):
    found = hugging_face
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
    mean = found.number("mean_f1")
    assert (mean.cause, mean.expected, mean.judged_by) == ("mean-of-batches", approx(F1), "recording")
    assert found.numbers("so far") == []  # Accelerate's loader ends before the loop's last turn.


def test_meters_under_accelerate(hugging_face):
    padded = hugging_face.number("padded loss")
    assert (padded.cause, padded.expected) == ("rows-repeated", MEAN_LOSS)
    assert outcomes(hugging_face, "trimmed loss") == [("pass", "rerun")]
    assert outcomes(hugging_face, "sum of means loss") == [("depends-on-batch-size", "rerun")]


def test_the_transformers_trainer_and_tensorboard(hugging_face):
    logged = [one for one in hugging_face.run.records.verdicts if one.impl.startswith("logged")]
    assert [(one.metric, one.cause or one.status, one.judged_by) for one in logged] == [
        ("eval_loss", "rows-repeated", "rerun"),
        ("eval_accuracy", "pass", "recording"),
        ("eval_f1_of_fewer", "rows-dropped", "recording"),
        ("Accuracy/test", "pass", "recording"),
        ("Loss/test", "rows-repeated", "rerun"),
        ("whole_loss", "pass", "rerun"),
        ("masked_loss", "depends-on-batch-size", "rerun"),
    ]
    # The ranks' last batches are filled up. One process is right, with the rerun's batch size too.
    assert logged[0].expected == MEAN_LOSS
    assert logged[1].rank_values == approx([ACCURACY] * 2)
    assert logged[3].impl.startswith("logged through TensorBoard at with_hugging_face.py:")
    assert "skipped" not in {one.status for one in hugging_face.run.records.verdicts}


def test_metrics_and_meters_under_lightning(lightning):
    found = lightning
    epochs = found.verdicts("sound: collection")  # The sanity check has no verdict.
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

    numbers = [one for one in found.run.records.verdicts if one.line]
    assert Counter((one.metric, one.status, one.cause) for one in numbers) == {
        ("MulticlassAccuracy", "pass", None): 2,
        ("MulticlassF1Score", "pass", None): 2,
        ("val_f1", "wrong", "mean-of-batches"): 2,
        ("val_mean_loss", "pass", None): 2,
        ("val_root_loss", "wrong", "depends-on-batch-size"): 2,
        ("test_loss", "wrong", "rows-repeated"): 1,
        ("val_loss_epoch", "skipped", None): 2,
        ("flag", "skipped", None): 2,
        **{(name, "wrong", "rows-repeated"): 1 for name in ("accuracy", "batch_accuracy")},
        **{(name, "wrong", "rows-dropped"): 1 for name in ("accuracy", "batch_accuracy")},
    }
    assert found.numbers("val_f1")[0].expected == approx(epochs[0].expected["MulticlassF1Score"])
    assert found.number("test_loss").expected == MEAN_LOSS
    assert [one.rank_values[0] for one in found.numbers("flag")] == [0, 0]


def test_an_ignite_engine_under_spawn(tmp_path):
    found = audit(tmp_path, [sys.executable], SCRIPTS / "with_ignite.py")
    for name, true in (("subclass", 1 - ACCURACY), ("expression", F1)):
        assert [(one.status, one.expected) for one in found.verdicts(f"sound: {name}")] == [
            ("pass", approx(true))
        ] * 2
    for name, true in (("padded", ACCURACY), ("expression", F1)):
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
    assert all(part in by_rank.reason for part in ("repeats 1 row", "The script drops 1 row"))
    empty, one_shard = found.verdict("sound: an empty rank"), found.verdict("faulty: one shard")
    matrix = confusion_matrix(LABELS[:2], PREDICTED[:2], labels=range(4)).tolist()
    assert (empty.status, empty.rank_values) == ("pass", [matrix] * 3)
    assert (one_shard.cause, one_shard.rank_values[1:]) == ("rows-dropped", [None, None])
