"""No way of splitting rows into batches and ranks changes a result, because merging obeys its laws."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from metricbench.impls.metrics.moments import merge_moments
from metricbench.impls.metrics.regression import Comoments, Residuals
from metricbench.impls.state import SYNCS
from tests.impls.shards import ON_A_CPU, VARIANTS, build, draw, feed, mismatch

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=10)


def play(rank, seed, batches, placement, sync):
    wrong = []
    for name, params in VARIANTS:
        rows = draw(name, sum(size for _, size in batches), seed)
        metric, start = build(name, placement, sync=sync, **params), 0
        for owner, size in batches:
            if owner % rank.world_size == rank.index:
                feed(metric, rows, [start, start + size])
            start += size
        tolerance = 1e-6 if name == "perplexity" else 1e-11  # A token's loss is taken in float32.
        if reason := mismatch(name, metric.compute(), rows, tolerance, **params):
            wrong.append((name, params, reason))
    return wrong


@pytest.mark.parametrize("world_size", [1, 2, 3])
def test_any_split_into_batches_and_ranks_gives_the_value_of_all_rows(launcher, world_size):
    batch = st.tuples(st.integers(0, 5), st.sampled_from([0, 1, 1, 2, 7, 33]))
    splits = st.lists(batch, min_size=1, max_size=8).filter(lambda batches: any(size for _, size in batches))

    with launcher.start(world_size) as group:

        @seeded
        @given(st.integers(0, 999), splits, st.sampled_from(ON_A_CPU), st.sampled_from(SYNCS))
        def holds(seed, batches, placement, sync):
            assert group.call(play, seed, batches, placement, sync) == [[]] * world_size

        holds()


@pytest.mark.parametrize("statistic", [Residuals(), Comoments()], ids=["residuals", "comoments"])
@settings(seeded, max_examples=50)
@given(
    seed=st.integers(0, 999),
    sizes=st.tuples(*[st.integers(1, 9)] * 3),
    offset=st.sampled_from([0.0, -50.0, 1e4]),
)
def test_moments_merge_associatively_commutatively_and_with_an_identity(statistic, seed, sizes, offset):
    rows = torch.from_numpy(np.random.default_rng(seed).normal(offset, 1, (2, sum(sizes))))
    a, b, c = (statistic.measure(*part)[-1] for part in rows.split(sizes, dim=1))
    empty, whole = statistic.states["moments"].initial, statistic.measure(*rows)[-1]
    for merged in (
        merge_moments(merge_moments(a, b), c),
        merge_moments(a, merge_moments(b, c)),
        merge_moments(c, merge_moments(b, a)),
    ):
        torch.testing.assert_close(merged, whole, rtol=1e-9, atol=1e-9)
    assert torch.equal(merge_moments(empty, a), a)
    assert torch.equal(merge_moments(a, empty), a)
    assert torch.equal(merge_moments(empty, empty), empty)
