"""The kernels that only `mb.fuse` uses, and its rules on top of the CUDA kernels."""

import itertools
import math

import numpy as np
import pytest
import torch

from metricbench.impls.fuse import rule, totals
from metricbench.impls.fuse.statistics import EdgeBins, RawMoments
from metricbench.impls.kernels.entries import PACKED_PAIRS
from tests.impls.fuse.cases import SUMS, play

from . import programs, replay
from .backends import GPU
from .batches import FLOATS, random, random_labels

BASES = [
    task + kind
    for task in ("Binary", "Multiclass", "Multilabel")
    for kind in ("StatScores", "ConfusionMatrix", "PrecisionRecallCurve")
]


def totals_class(backend):
    if not backend.program:
        return totals.totals_for(backend.device)
    if backend.name.startswith("emulator"):
        return replay.emulated_totals(backend.program, backend.monkeypatch)
    return replay.replayed_totals(backend.program)


def check_edge_bins(kind, backend, scores, labels, edges, ignore_index):
    statistic = EdgeBins(scores.shape[1], len(edges), backend.device, ignore_index)
    statistic.edges.copy_(edges)
    made = kind(statistic, backend.device)
    made.measure(backend.place(scores), backend.place(labels))

    scores, labels = scores.double().numpy(), labels.double().numpy()
    reached = (scores[..., None] >= edges.numpy()).sum(-1)
    kept = labels != ignore_index
    expected = np.zeros((scores.shape[1], 2, len(edges) + 1), int)
    for label in (0, 1):
        rows, columns = np.nonzero(kept & (labels == label))
        np.add.at(expected, (columns, label, reached[rows, columns]), 1)
    np.testing.assert_array_equal(made.views["counts"].cpu(), expected)
    assert made.views["bad_labels"] == kept.sum() - expected.sum()


def check_raw_moments(kind, backend, preds, target):
    made = kind(RawMoments(), backend.device)
    made.measure(backend.place(preds), backend.place(target))
    preds, target = preds.double(), target.double()
    expected = [target.square().sum(), target.sum(), (preds - target).square().sum(), len(target)]
    np.testing.assert_allclose([float(one) for one in made.views.values()], expected, 1e-12)


def test_they_match_numpy_through_every_entry(backend, threads):
    threads(3)
    kind, rows = totals_class(backend), 700 if backend.name.startswith("emulator") else 70_001
    shapes = [(1, 1, 1), (rows, 1, 7), (45, 3, 2), (3, 1100, 1), (rows // 7, 5, 300)]
    settings = zip(shapes, itertools.cycle(FLOATS), [None, -1, 0, 1, 9], strict=False)
    for (count, columns, edges), dtype, ignore_index in settings:
        edges = (random(edges) * 8).round().double().sort().values / 8
        scores, labels = (random(count, columns) * 10).round().to(dtype) / 8, random_labels(count, columns)
        scores.view(-1)[3::17], labels.view(-1)[5::11], labels.view(-1)[2::29] = math.nan, -1, 9
        check_edge_bins(kind, backend, scores, labels, edges, ignore_index)
        check_edge_bins(kind, backend, scores.T.contiguous().T[::2], labels[::2].short(), edges, ignore_index)
    for types in (*PACKED_PAIRS, (torch.int16, torch.float64)):
        check_raw_moments(
            kind, backend, *((9 * random(rows) ** (1 + i)).to(one) for i, one in enumerate(types))
        )
    if backend.name.startswith("emulator"):
        assert set(kind.gpu.launched) == set(programs.FUSE_ENTRIES)


@pytest.mark.parametrize("backend", ["emulator-address", GPU], indirect=True)
@pytest.mark.parametrize("name", [*BASES, *SUMS])
def test_a_fused_object_on_the_cuda_kernels_equals_the_plain_one(name, backend, monkeypatch):
    kind, measured = totals_class(backend), []
    monkeypatch.setattr(rule, "totals_for", lambda device: kind)
    monkeypatch.setattr(
        kind, "measure", lambda *call: not measured.append(1) and totals.Totals.measure(*call)
    )
    for seed in range(2 if backend.program else 20):
        play(name, seed, odd=False, device=backend.device, steps=5)
    assert measured
