"""Results that are more than one steady number, in real jobs: random entries, text and lists of rows."""

import time

import pytest
import torch
import torch.distributed as dist

import metricbench as mb

pytestmark = pytest.mark.usefixtures("in_tmp_path")

BATCHES = [(torch.arange(5.0) * n + n * n, torch.arange(5.0) - 7 * n) for n in (1, 2, 3, 4)]


class Reports:
    """Gives `report` the pairs of this rank, and those of every rank as a list for each."""

    def __init__(self, report):
        self.report = report
        self.reset()

    def reset(self):
        self.pairs = []

    def update(self, preds, target):
        self.pairs += torch.stack([preds, target], 1).tolist()

    def compute(self):
        shards = [self.pairs]
        if dist.is_initialized():
            shards *= dist.get_world_size()
            dist.all_gather_object(shards, self.pairs)
        return self.report(torch.tensor(self.pairs), [torch.tensor(one) for one in shards])


def mae(pairs):
    return (pairs[:, 0] - pairs[:, 1]).abs().mean()


def verify(report, batches=BATCHES, **options):
    return mb.verify_metric(Reports(report), batches, scenarios="even", world_sizes=2, **options)


@pytest.mark.parametrize("reference", [None, lambda preds, target: {"mae": abs(preds - target).mean()}])
def test_random_and_timed_entries_are_named_and_the_others_compared(reference, capsys, run_script):
    def extras():
        return {"draw": torch.rand(()), "at": time.perf_counter_ns()}

    run = verify(lambda local, shards: {"mae": mae(torch.cat(shards))} | extras(), reference=reference)
    (verdict,) = run.records.verdicts
    assert (run.ok, verdict.status, verdict.random, "draw" in verdict.left_out) == (True, "pass", False, True)
    assert "draw" in capsys.readouterr().out

    run = verify(lambda local, shards: {"mae": mae(local)} | extras(), reference=reference)
    (verdict,) = run.records.verdicts
    assert (run.ok, verdict.status, "mae: the relative error" in verdict.reason) == (False, "wrong", True)
    assert "(mae: the relative error" in run_script((run.path / verdict.reproducer).read_text())[1]


def test_a_run_in_which_nothing_could_be_compared_is_not_ok(capsys):
    run = verify(lambda local, shards: mae(local) + torch.rand(()))
    assert (run.ok, run.verdicts.status.tolist()) == (False, ["skipped"])
    assert "Passed" not in capsys.readouterr().out


def test_text_that_is_one_ranks_is_wrong(run_script):
    run = verify(lambda local, shards: {"rows": len(torch.cat(shards)), "summary": f"MAE {mae(local):.3f}"})
    (verdict,) = run.records.verdicts
    assert (verdict.status, "summary: the text is 'MAE " in verdict.reason) == ("wrong", True)
    assert "(summary: the text is 'MAE " in run_script((run.path / verdict.reproducer).read_text())[1]


PLUGIN = """
import torch, torch.distributed as dist, metricbench as mb

class Pairs:
    def reset(self):
        self.pairs = []

    __init__ = reset

    def update(self, preds, target):
        self.pairs += torch.stack([preds, target], 1).tolist()

    def compute(self):
        shards = [self.pairs]
        if dist.is_initialized():
            shards *= dist.get_world_size()
            dist.all_gather_object(shards, self.pairs)
        rows = torch.tensor(sum(shards, []))
        shuffled = rows.roll(1, 0) if len(shards) > 1 else rows
        return {"preds": shuffled[:, 0], "targets": rows[:, 1]}

mb.batches("pairs")(lambda: [(torch.arange(3.0) + 10 * n, torch.arange(3.0) - 7 * n) for n in range(4)])
mb.implementation("pairs", name="mine")(lambda ctx: Pairs())
"""


def test_columns_in_different_orders_are_wrong_and_the_reproducer_takes_any_one_order(
    in_tmp_path, run_script
):
    plugin = in_tmp_path / "pairs.py"
    plugin.write_text(PLUGIN)
    (in_tmp_path / "whole.toml").write_text("verify.shrink_seconds = 0")
    run = mb.verify("whole.toml", plugins=plugin, scenarios="even", world_sizes=2, quiet=True)
    (verdict,) = run.records.verdicts
    script = (run.path / verdict.reproducer).read_text()
    assert (verdict.status, run_script(script)[0][:6]) == ("wrong", "FAILED")

    plugin.write_text(PLUGIN.replace("rows[:, 1]", "shuffled[:, 1]"))
    code, output = run_script(script)
    assert code is None, output


@pytest.mark.parametrize("reference", [None, lambda scores, labels: (scores.argmax(1) == labels).mean()])
def test_bfloat16_scores_excuse_no_error_in_an_accuracy(reference):
    class LosesTwoRows(Reports):
        def update(self, scores, labels):
            self.pairs += (scores.softmax(1).argmax(1) == labels).tolist()

    def report(local, shards):
        hits = torch.cat(shards)
        return (hits.sum() - 2 * (len(shards) - 1)) / len(hits)

    labels = torch.arange(250) % 4
    batches = [
        (torch.eye(4, dtype=torch.bfloat16)[labels], labels * (torch.arange(250) > 20 * n)) for n in (1, 2)
    ]
    run = mb.verify_metric(
        LosesTwoRows(report), batches, reference=reference, scenarios="even", world_sizes=2, quiet=True
    )
    (verdict,) = run.records.verdicts
    assert (verdict.status, verdict.error < 2**-7) == ("wrong", True)
