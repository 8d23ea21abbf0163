"""A metric that relies on the hash of a string fails by default, and so does its reproducer."""

import subprocess
import sys

import pytest
import torch

import metricbench as mb

PLUGIN = '''
import torch
import torch.distributed as dist

import metricbench as mb

NAMES = ("negative", "small", "large", "huge")


class Bands:
    """Counts the predictions in each band, in a vector that is laid out in the order of `self.names`."""

    def __init__(self, order):
        self.names = order(set(NAMES))
        self.reset()

    def reset(self):
        self.counts = torch.zeros(len(NAMES))

    def update(self, preds, target):
        for band in torch.bucketize(preds, torch.tensor([0.0, 1.0, 1.5])).tolist():
            self.counts[self.names.index(NAMES[band])] += 1

    def compute(self):
        counts = self.counts.clone()
        if dist.is_initialized():
            dist.all_reduce(counts)
        return torch.stack([counts[self.names.index(name)] for name in NAMES])


@mb.batches("bands")
def batches():
    return [(torch.linspace(-2, 2, rows) + at, torch.zeros(rows)) for at, rows in enumerate((16, 12, 9))]


mb.implementation("bands", name="in-a-sets-order")(lambda ctx: Bands(list))
mb.implementation("bands", name="sorted")(lambda ctx: Bands(sorted))
'''


@pytest.fixture(autouse=True)
def _no_seed(monkeypatch, in_tmp_path):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)


def test_words_that_are_merged_by_their_hashes_are_caught():
    class Vocabulary:
        def reset(self):
            self.hashes = set()

        def update(self, tokens):
            self.hashes |= {hash(f"token {one}") for one in tokens.tolist()}

        def compute(self):
            parts = [self.hashes]
            if torch.distributed.is_initialized():
                parts *= torch.distributed.get_world_size()
                torch.distributed.all_gather_object(parts, self.hashes)
            return len(set().union(*parts))

    batches = [(torch.arange(rows) % 3,) for rows in (8, 8, 6)]
    run = mb.verify_metric(Vocabulary(), batches, scenarios=["even"], world_sizes=2, quiet=True)
    assert list(run.verdicts.status) == ["wrong"]


def test_a_vector_in_a_sets_order_is_caught_and_its_reproducer_fails(in_tmp_path):
    (in_tmp_path / "bands.py").write_text(PLUGIN)
    (in_tmp_path / "c.toml").write_text('plugins = ["bands.py"]\nverify.scenarios = ["even"]')
    run = mb.verify("c.toml", metrics="bands", world_sizes=2, device="cpu", quiet=True)
    verdicts = {one.contender: one for one in run.records.verdicts if one.scenario == "even"}
    assert {name: one.status for name, one in verdicts.items()} == {
        "in-a-sets-order": "wrong",
        "sorted": "pass",
    }
    script = run.path / verdicts["in-a-sets-order"].reproducer
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert ended.returncode == 1, ended.stderr
    assert ", expected " in ended.stdout.partition("hash strings differently")[2]
