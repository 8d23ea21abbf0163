"""The CUDA source compiles for real GPUs, into the code that it was written to give."""

import re
import sys

import pytest

import metricbench as mb
from metricbench.impls.kernels import cache, nvrtc
from metricbench.impls.kernels.entries import declarations, entries, symbol

from .programs import ALL_ENTRIES, KERNELS, require_nvrtc

# The statistic of each family that needs the most registers.
HEAVIEST = [
    entry
    for name in ("TopKHits", "LogLoss", "ScoreBins", "Comoments", "InceptionSums", "WindowsInImpliedRange")
    for entry in entries(KERNELS[name])
]


def compile_entries(chosen, target):
    require_nvrtc()
    return nvrtc.compile_program(nvrtc.program(declarations(chosen)), target)


@pytest.mark.parametrize(
    ("target", "chosen"), [("sm_80", HEAVIEST), ("sm_90", ALL_ENTRIES)], ids=["sm_80", "sm_90"]
)
@pytest.mark.slow
def test_kernels_compile_without_warnings_spills_or_local_memory(target, chosen):
    image, log = compile_entries(chosen, target)
    assert image.startswith(b"\x7fELF")
    assert "warning" not in log
    pattern = (
        r"properties for (\w+)\s.*?(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads"
    )
    usage = {name: sizes for name, *sizes in re.findall(pattern, log)}
    assert {name: usage[name] for name in map(symbol, chosen)} == {
        symbol(entry): ["0", "0", "0"] for entry in chosen
    }


@pytest.mark.parametrize(
    ("entry", "loads"),
    [
        ("count_short_rows<Hits, float>", 4),
        ("count_planes<ClassCounts, BFloat>", 4),
        ("count_rows<Hits, Half>", 4),
        ("count_rows<LogLoss, BFloat>", 4),
        ("count_packed_scores<BinaryCounts, BFloat, Byte>", 4),
        ("count_packed_scores<ScoreBins, BFloat, Index>", 4),
        ("sum_packed_pairs<SquaredError, BFloat, float>", 6),
        ("sum_squared_bytes<SquaredError>", 4),
        ("sum_probabilities<BFloat, 8>", 4),
    ],
)
def test_the_main_loop_issues_all_its_16_byte_loads_before_it_uses_one(entry, loads):
    """A thread waits at the first use of a loaded register, and issues no other load meanwhile."""
    ptx = compile_entries([entry], "compute_80").image.decode()
    found = list(re.finditer(r"ld\.global\.nc\.v4\.u32\s+\{(.*?)\}", ptx))[-loads:]
    assert len(found) == loads
    for load in found:
        loaded = set(re.findall(r"%r\d+", load[1]))
        assert len(loaded) == 4
        assert not loaded & set(re.findall(r"%r\d+", ptx[load.end() : found[-1].start()]))


def test_rows_are_found_without_a_64_bit_division():
    chosen = ["count_planes<Hits, Half>", "count_rows<Hits, Half>", "count_any_scores<LabelCounts>"]
    assert not re.search(rb"(div|rem)\.[su]64", compile_entries(chosen, "compute_80").image)


def test_the_last_block_reads_the_partial_sums_after_the_ticket_and_past_its_own_cache():
    """The emulator runs the source, so it cannot see what the compiler moves."""
    ptx = compile_entries(["sum_packed_pairs<SquaredError, float, float>"], "compute_80").image.decode()
    steps = re.findall(r"membar\.gl|atom\.global\.inc|bar\.sync|ld\.global\.cg", ptx)
    barrier, fence = "bar.sync", "membar.gl"
    assert steps[:6] == [barrier, fence, "atom.global.inc", fence, barrier, "ld.global.cg"]


def test_the_largest_error_clears_the_sign_of_a_nan_too():
    """Its maximum compares bits, so it would lose a NaN whose sign is set, and abs.f64 leaves it set."""
    ptx = compile_entries(["sum_packed_pairs<LargestError, double, double>"], "compute_100").image
    assert (b"max.s64" in ptx, b"abs.f64" in ptx) == (True, False)


def test_a_source_that_does_not_compile_is_an_error_that_names_the_line():
    require_nvrtc()
    lines = cache.read_sources("cu")["cu/pairs.cuh"].splitlines()
    number = 1 + next(place for place, line in enumerate(lines) if "INLINE void sum_any_pairs" in line)
    source = nvrtc.program("").replace("INLINE void sum_any_pairs", "INLINE vodi sum_any_pairs")
    with pytest.raises(cache.BuildError, match=rf"cu/pairs.cuh\({number}\).*vodi"):
        nvrtc.compile_program(source, "sm_80")


def test_a_gpu_newer_than_nvrtc_gets_ptx_and_an_older_one_is_unsupported():
    assert nvrtc.choose_target(86, [75, 86, 90]) == "sm_86"
    assert nvrtc.choose_target(130, [75, 86, 90]) == "compute_90"
    with pytest.raises(mb.Unsupported, match=r"compute capability 6\.1"):
        nvrtc.choose_target(61, [75, 86, 90])
    with pytest.raises(mb.Unsupported, match=r"6\.0 or later.*has 5\.2"):
        nvrtc.choose_target(52, [50, 52, 60])


def test_without_nvrtc_the_reason_and_the_remedy_are_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(mb.Unsupported, match=r"needs NVRTC.*Install"):
        nvrtc.image("Hits", "", 90)
