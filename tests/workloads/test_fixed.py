import numpy as np
import pytest
import torch

from metricbench import Context
from metricbench.inputs import input_kind
from metricbench.workloads.fixed import metric_only
from metricbench.workloads.shards import shard
from tests.records import make_case
from tests.timing.cases import live_case, statuses, timed


def on(rank, world_size=2):
    return Context(device=torch.device("cpu"), rank=rank, world_size=world_size)


def test_synthetic_rows_follow_the_seed_and_differ_between_ranks():
    def scores(seed, rank):
        return metric_only(
            make_case(seed=seed, dtype="bfloat16"), input_kind("classification"), on(rank)
        ).pool[0][0]

    assert (scores(0, 0).shape, scores(0, 0).dtype) == ((64, 10), torch.bfloat16)
    assert torch.equal(scores(0, 0), scores(0, 0))
    assert not torch.equal(scores(0, 0), scores(0, 1))
    assert not torch.equal(scores(0, 1), scores(1, 0))


@pytest.mark.parametrize(("distinct", "visited"), [(1, [0] * 5), (3, [0, 1, 2, 0, 1]), (8, [0, 1, 2, 3, 4])])
def test_a_pass_cycles_through_the_pool(distinct, visited):
    workload = metric_only(
        make_case(batches=5, distinct_batches=distinct), input_kind("classification"), on(0)
    )
    addresses = [batch[0].data_ptr() for batch in workload.pool]
    assert len(set(addresses)) == distinct
    assert [addresses.index(batch[0].data_ptr()) for batch in workload.stream()] == visited


@pytest.mark.parametrize(("rows", "world_size"), [(599, 2), (599, 7), (6, 3), (2, 5)])
def test_shards_hold_each_row_once_and_padding_only_follows_them(rows, world_size):
    plain, padded = (
        [shard(rows, on(rank, world_size), padding=padding) for rank in range(world_size)]
        for padding in (False, True)
    )
    assert sorted(torch.cat([part.indices for part in plain]).tolist()) == list(range(rows))
    for own, part in zip(plain, padded, strict=True):
        assert len(part.indices) == -(-rows // world_size) == len(own.indices) + part.padded_rows
        assert torch.equal(part.indices[: len(own.indices)], own.indices)


def test_saved_predictions_show_what_the_samplers_padding_costs(launcher, tmp_path):
    path = tmp_path / "saved.npz"
    np.savez(path, preds=np.eye(2, dtype=np.float32)[[0, 1, 1]], target=np.array([1, 1, 1]))
    shared = {"metric": "accuracy", "num_classes": 2, "batch_size": 1, "predictions": str(path)}
    cases = [
        live_case("predictions", "cpu-tensor", id=str(padding), padding=padding, **shared)
        for padding in (False, True)
    ]
    records, verdicts = timed(launcher, *cases)
    plain, padded = records.verdicts
    assert (plain.status, plain.expected, plain.unpadded) == ("pass", pytest.approx(2 / 3), None)
    assert statuses(verdicts) == {"cpu-tensor": "pass"}
    assert (padded.expected, padded.unpadded, padded.padding_error) == pytest.approx((0.5, 2 / 3, 0.25))
