"""The SSIM kernels against NumPy: every size around a tile's, every type and layout, and hard values."""

import itertools
import math

import pytest
import torch

import metricbench as mb
from metricbench.impls.kernels import cpu

from . import programs
from .backends import COMMANDS, GPU, NATIVE, Backend
from .batches import FLOATS, MAP_LAYOUTS, channels_last, far_apart, odd_bools, random
from .cuda_cases import similar_images
from .replay import Program

BORDERS = ("valid", "reflect")


@pytest.fixture(scope="module")
def emulated_avx512():
    program = Program(programs.emulated_avx512())
    yield program
    program.close()


@pytest.fixture(params=[*NATIVE, *COMMANDS, "emulated-avx512", GPU])
def backend(request, monkeypatch, program_for):
    name = request.param
    if name == "emulated-avx512":
        return Backend(name, monkeypatch, request.getfixturevalue("emulated_avx512"))
    return Backend(name, monkeypatch, program_for(name) if name in COMMANDS else None)


@pytest.fixture
def native(monkeypatch):
    return Backend(cpu.instruction_set(), monkeypatch)


def images(*shape, dtype=torch.float32):
    return similar_images(*shape, dtype=dtype)[1]


def few(backend, cases, every):
    """Thin the cases out for a program under a sanitizer, which is a hundred times as slow."""
    return list(cases)[:: every if backend.program else 1]


@pytest.mark.parametrize("border", BORDERS)
def test_sizes_around_those_of_a_block_a_group_and_a_tile(backend, border):
    """The sizes count windows. Some targets are far outside, to show that each pixel is checked once."""
    sizes = [(1, 1), (33, 2), (2, 33), (3, 129), (257, 1), (9, 257), (4, 256), (8, 31), (5, 261), (7, 64)]
    if backend.name.startswith("emulator"):
        sizes = [(1, 1), (33, 2), (3, 65)]
    elif not backend.program:
        sizes += [(n % 19 + 1, n) for n in range(2, 300, 7)] + [(270, 530)]
    for rows, columns in sizes:
        size = (rows + 10, columns + 10) if border == "valid" else (max(rows, 6), max(columns, 6))
        preds, target = images(1, 1, *size)
        backend.check("ssim", (preds, 1.7 * target), border=border)


def test_every_type_and_mixture(backend):
    types = [*FLOATS, torch.uint8, torch.int16, torch.int32, torch.int64]
    pairs = [*zip(types, types, strict=True), *zip(types, types[1:] + types[:1], strict=True)]
    for (first, second), border in zip(few(backend, pairs, 2), itertools.cycle(BORDERS)):
        batch = images(1, 1, 12, 37, dtype=first)[0], images(1, 1, 12, 37, dtype=second)[1]
        backend.check("ssim", batch, border=border, data_range=1 if first in FLOATS else 255)
    backend.check("ssim", (odd_bools(1, 1, 11, 20)[0], odd_bools(1, 1, 20, 11)[0].mT))


def test_every_layout_of_several_images_and_channels(backend):
    cases = itertools.product(MAP_LAYOUTS, (torch.float32, torch.uint8, torch.bfloat16))
    for (layout, dtype), border in zip(few(backend, cases, 4), itertools.cycle(BORDERS)):
        preds, target = images(2, 3, 12, 21 if backend.program else 200, dtype=dtype)
        backend.check(
            "ssim",
            (layout(preds), channels_last(target) if dtype == torch.uint8 else layout(target)),
            border=border,
        )


def halves(left, right, noise=0.0):
    """Make an image with two flat halves, so that no single pivot suits a tile."""
    return torch.tensor([left] * 20 + [right] * 20).expand(1, 1, 14, 40) + noise * random(1, 1, 14, 40)


HARD = {
    "bright and flat": (halves(0.97, 0.97), halves(0.983, 0.983), 1),
    "bright and faint": (halves(0.98, 0.98, 0.02), halves(0.98, 0.98, 0.02).flip(2), 1),
    "dark beside bright": (halves(0.013, 0.987), halves(0.0, 0.973, 1e-3), 1),
    "flat and far apart": (halves(0.31, 0.93), halves(0.97, 0.21), 1),
    "far from zero": (halves(1e4, 1e4, 0.1), halves(1e4, 1e4, 0.1).flip(2), 1),
    "far beyond the range": (halves(3.0, 251.0, 0.05), halves(3.0, 251.0, 0.05).flip(2), 1),
    "squares that overflow": (halves(0.0, 0.0, 1e25), halves(0.0, 0.0, 1e25).flip(2), 1e25),
    "squares that underflow": (halves(0.0, 0.0, 1e-25), halves(0.0, 0.0, 1e-25).flip(2), 1e-25),
}


@pytest.mark.parametrize("case", HARD)
def test_values_on_which_float32_variances_cancel(backend, case):
    preds, target, data_range = HARD[case]
    backend.check("ssim", (preds, target), data_range=data_range)


def test_a_value_that_is_not_finite_shows_wherever_it_is(backend):
    cases = itertools.product([(0, 0), (12, 139), (6, 130)], (math.nan, math.inf), BORDERS)
    for place, value, border in few(backend, cases, 7):
        preds, target = images(1, 1, 13, 140)
        preds[0, 0][place] = value
        assert backend.check("ssim", (preds, target), border=border, data_range=1).compute().isnan()


def test_equal_images_give_exactly_1(backend):
    _, target = images(1, 2, 12, 30)
    assert backend.check("ssim", (target, target), border="reflect").compute() == 1


@pytest.mark.parametrize("backend", ["cpp-thread", cpu.instruction_set()], indirect=True)
def test_the_sum_does_not_depend_on_the_number_of_threads(backend, threads):
    batch, totals = images(3, 3, 70, 140), set()
    for count in (1, 3):
        threads(count)
        totals.add(backend.check("ssim", batch).state["total"].item())
    assert len(totals) == 1


def test_offsets_beyond_32_bits(native):
    preds, target = images(1, 1, 20, 40, dtype=torch.float16)
    native.check("ssim", (far_apart(preds[0, 0])[None, None], target), border="reflect")


@pytest.mark.parametrize("border", BORDERS)
def test_it_takes_the_shapes_that_the_tensor_code_takes(native, border, monkeypatch):
    shapes = [(2, 1, *size) for size in itertools.product((5, 6, 10, 11), repeat=2)]
    shapes += [(0, 1, 11, 11), (1, 0, 11, 11), (2, 11, 11), (11, 11), (2, 1, 1, 11, 11), (2, 11, 11, 3)]
    fused, plain = (mb.create("ssim", impl, border=border) for impl in ("custom-cpu", "cpu-tensor"))
    for first, second in [*zip(shapes, shapes, strict=True), *itertools.product(shapes[-7:], repeat=2)]:
        messages = []
        for metric in (fused, plain):
            try:
                metric.update(random(*first), random(*second) ** 2)
            except mb.UsageError as error:
                messages.append(str(error))
        assert messages[:1] == messages[1:], (first, second)
    assert fused.state["rows"] == plain.state["rows"] > 0
    assert fused.compute().item() == pytest.approx(plain.compute().item(), abs=1e-6)
    monkeypatch.setattr(fused, "_prepare", None)
    fused.update(*map(channels_last, images(2, 3, 11, 12)))
