"""Every sorter against a count of all pairs, on scores of every type and layout."""

import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from metricbench.impls.kernels import cpu, cxx, sorting
from metricbench.impls.kernels.cache import SOURCES
from metricbench.impls.metrics import areas
from metricbench.impls.metrics import sorting as tensor_sorting
from metricbench.impls.metrics.sorting import Batches, NumpySorter, Sorter

from . import programs

SETS = list(cxx.INSTRUCTION_SETS)
SETS = SETS[SETS.index(cpu.instruction_set()) :]
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
SPECIAL = torch.tensor([-math.inf, math.inf, 0.0, -0.0, 1e-40, -1.0, 1.0])


def draw(seed, form, most_rows=600):
    """Return scores and labels, and the same as batches of any layout."""
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    rows = int(rng.choice([1, 7, 33, 257, most_rows]))
    columns = int(rng.choice([2, 3, 16, 17, 40] if form == "classes" else [1, 1, 2, 16, 35]))
    scores = torch.randn(rows, columns, generator=generator, dtype=torch.float64)
    if seed % 3 == 1:
        scores = scores.round()
    if seed % 3 == 2:
        scores = scores.where(scores.abs() > 1, SPECIAL[torch.randint(7, scores.shape, generator=generator)])
    scores = scores.to(FLOATS[seed % 4])
    chance = torch.rand(rows, columns, generator=generator)
    if form == "classes":
        labels = (chance[:, 0] ** 3 * (columns + 1)).long().roll(1) - (chance[:, 1] < 0.5).long()
        labels = labels.clamp(max=columns - 1)
        scores[labels < 0] = math.nan
    elif form == "signed":
        labels = (chance < rng.choice([0.02, 0.5, 0.9])).to(torch.int8).masked_fill(chance > 0.9, -1)
        scores[labels < 0] = math.nan
    else:
        labels = ((chance < rng.choice([0, 0.02, 0.5, 1])).to(torch.uint8) * 255).view(torch.bool)
    cuts = sorted(rng.integers(rows + 1, size=rng.integers(4)).tolist())
    batches = (
        [_laid_out(one, rng.integers(3)) for one in whole.tensor_split(cuts)] for whole in (scores, labels)
    )
    return scores, labels, Batches(*batches, columns)


def _laid_out(tensor, way):
    if way == 1:
        return tensor.t().contiguous().t()
    return torch.stack([tensor, tensor], -1)[..., 0] if way else tensor.clone()


def by_all_pairs(scores, labels):
    scores = scores.double().numpy()
    marks = labels.view(torch.uint8).clamp(max=1).numpy() if labels.dtype == torch.bool else labels.numpy()
    if marks.ndim == 1:
        marks = np.where(marks[:, None] < 0, -1, marks[:, None] == np.arange(scores.shape[1]))
    found = []
    for column, its_marks in zip(scores.T, marks.T, strict=True):
        positives, negatives = column[its_marks == 1], column[its_marks == 0]
        hits, mistakes = ((one >= positives[:, None]).sum(1) for one in (positives, negatives))
        misordered = mistakes.sum() + (negatives > positives[:, None]).sum()
        found.append((misordered, (hits / (hits + mistakes)).sum(), len(positives), len(negatives)))
    return np.array(found).T


def sums(make, batches):
    sorter = make(batches, torch.float64 if batches.is_wide() else torch.float32)
    pairs, precisions = (
        areas.sum_by_column(sorter, area, batches.rows, areas.alone)
        for area in (areas.misordered_pairs, areas.summed_precisions)
    )
    return np.array([one.numpy() for one in (pairs["area"], *precisions.values())])


def check(make, form, seeds=range(12)):
    for seed in seeds:
        scores, labels, batches = draw(seed, form)
        assert not batches.has_nan()
        np.testing.assert_allclose(
            sums(make, batches), by_all_pairs(scores, labels), 1e-13, err_msg=str(seed)
        )


def check_kernels():
    for form in ("bools", "signed", "classes"):
        check(sorting.KernelSorter, form, range(24))
    check(sorting.PlacingSorter, "classes", range(24))


@pytest.mark.parametrize("form", ["bools", "signed", "classes"])
@pytest.mark.parametrize("make", [Sorter, NumpySorter])
def test_tensor_code(make, form, monkeypatch):
    monkeypatch.setattr(areas, "_SMALL_BLOCK", 3000)
    check(make, form)


@pytest.mark.parametrize("instructions", SETS)
def test_the_kernels_in_each_instruction_set(instructions, monkeypatch):
    programs.compiler()
    monkeypatch.setattr(sorting, "instruction_set", lambda: instructions)
    monkeypatch.setattr(areas, "_SMALL_BLOCK", 3000)
    check_kernels()


@pytest.mark.skipif("avx2" not in SETS, reason="needs a compiler for x86")
def test_the_kernels_compile_for_avx512():
    programs.compiler()
    command = [*cxx.find_compiler(), *cxx.FLAGS, *cxx.INSTRUCTION_SETS["avx512"], "-fsyntax-only"]
    subprocess.run([*command, SOURCES / "cpp" / "ranking.cpp"], check=True)


@pytest.mark.parametrize(
    ("make", "shape"),
    [(NumpySorter, (9000, 1)), (sorting.KernelSorter, (40_000, 1)), (sorting.PlacingSorter, (2000, 40))],
)
def test_long_runs_give_the_same_bits_on_any_number_of_threads(make, shape, monkeypatch):
    programs.compiler()
    monkeypatch.setattr(sorting, "_SHARD", 1000)
    monkeypatch.setattr(tensor_sorting, "_LEAST_SHARED", 500)
    generator = torch.Generator().manual_seed(0)
    scores = (torch.randn(shape, generator=generator) * 1000).round().clamp(min=-500)
    labels = torch.randint(max(2, shape[1]), shape, generator=generator)
    labels = labels.bool() if shape[1] == 1 else labels[:, 0]
    batches, found = Batches(scores.split(777), labels.split(777), shape[1]), []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)  # noqa: B023
        found.append(sums(make, batches))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], sums(Sorter, batches), 1e-13)


@pytest.mark.parametrize("make", [Sorter, NumpySorter, sorting.KernelSorter, sorting.PlacingSorter])
def test_the_parts_of_three_ranks_add_up_to_the_whole(make):
    programs.compiler()
    for seed in range(6):
        scores, labels, whole = draw(seed, "classes")
        cuts, columns = [0, len(scores) // 3], range(whole.columns)
        parts = zip(scores.tensor_split(cuts), labels.tensor_split(cuts), strict=True)
        ranks = [make(Batches([one], [its], whole.columns), torch.float64) for one, its in parts]
        positives, negatives = zip(*(rank.split(columns) for rank in ranks), strict=True)
        expected = by_all_pairs(scores, labels)
        pairs = sum(rank.count_misordered(positives, own) for rank, own in zip(ranks, negatives, strict=True))
        np.testing.assert_array_equal(pairs, expected[0])
        if make is not sorting.PlacingSorter:
            own = zip(ranks, positives, strict=True)
            precisions = sum(rank.sum_precisions(runs, positives, negatives) for rank, runs in own)
            np.testing.assert_allclose(precisions, expected[1], 1e-13)


@pytest.mark.parametrize("stray", [None, 2, -1, 256, 2**32, 2**32 + 1])
def test_labels_are_narrowed_only_if_all_are_0_or_1(stray):
    programs.compiler()
    for place in (0, 70_000, -1):
        labels = torch.arange(70_003) % 2
        labels[place] = stray or 0
        narrow = sorting.as_zeros_and_ones(labels)
        assert narrow is None if stray else torch.equal(narrow.long(), labels)


@pytest.mark.skipif("SANITIZE_SORTERS" not in os.environ, reason="takes 25 s: set SANITIZE_SORTERS=1")
def test_the_kernels_stay_within_their_memory():
    """The sanitizer's library must be loaded first, and so must the C++ one whose exceptions it watches."""
    asked = ([*programs.compiler(), f"-print-file-name={name}"] for name in ("libasan.so", "libstdc++.so"))
    libraries = [subprocess.check_output(one, text=True).strip() for one in asked]
    if not all(Path(one).is_absolute() for one in libraries):
        pytest.skip("the compiler has no address sanitizer")
    script = (
        "from tests.impls.kernels.test_sorters import *\n"
        f"cxx.FLAGS += ('-O0', *{programs.SANITIZERS['address']})\n"
        "check_kernels()"
    )
    options = {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | options, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[:3000]
