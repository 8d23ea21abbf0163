"""The emulator can fail: it catches a planted bug of each kind that CUDA kernels are prone to."""

import re
from functools import partial

import pytest

from . import programs
from .backends import Backend
from .cuda_cases import drawn, for_every_entry, maps, scores, similar_images, tokens
from .replay import KernelFault, Program

# The one entry to build, and a function that makes a case which reaches it.
SHORT = "count_short_rows<ClassCounts, float>", partial(drawn, "f1", 2000, 10)
LONG = "count_rows<Hits, float>", partial(drawn, "accuracy", 70, 37)
PAIRS = "sum_packed_pairs<SquaredError, float, float>", partial(drawn, "mse", 13_001)
PLANES = "count_planes<Calibration, float>", partial(maps, "calibration_error", 3, 4, 400)
LOGITS = "count_rows<LogLoss, float>", partial(tokens, "perplexity", 2, 9, 4101)
SCORES = "count_packed_scores<ScoreBins, float, Index>", partial(scores, "binned_roc_auc", 3001)
WINDOWS = "sum_windows<WindowsInImpliedRange>", partial(similar_images, 1, 1, 20, 20)
RACE, WRONG, OVERFLOW = "ThreadSanitizer: data race", "Mismatched elements", "buffer-overflow"

# Each bug has an entry and its case, a sanitizer, the sound text, the faulty text, and the symptom.
BUGS = {
    "no barrier before the tile is read": (
        SHORT,
        "address",
        "__syncthreads();  // the tile is written",
        "",
        WRONG,
    ),
    "no barrier before the tile is reused": (
        SHORT,
        "thread",
        "__syncthreads();  // the tile is read",
        "",
        RACE,
    ),
    "shared memory never cleared": (SHORT, "address", "parts[i] = 0;", ";", WRONG),
    "no atomic between blocks": (
        SHORT,
        "thread",
        "add_atomically(whole(state) + cell, Whole(sum));",
        "whole(state)[cell] += sum;",
        RACE,
    ),
    "no fence before the ticket": (PAIRS, "thread", "__threadfence();  // whoever", "//", RACE),
    "a read past the end": (PAIRS, "address", "batch.rows / N * N;", "batch.rows;", OVERFLOW),
    "a divergent shuffle": (
        LONG,
        "address",
        "    merge_lanes(scan,",
        "if (label >= 0) merge_lanes(scan,",
        "divergent",
    ),
    "a misaligned wide load": (LONG, "address", "smaller(to_aligned, classes)", "0", "misaligned load"),
    "a quotient never corrected": (
        PLANES,
        "address",
        "quotient * divisor >= divisor",
        "quotient * divisor < 0",
        WRONG,
    ),
    "two histograms that overlap": (PLANES, "address", " + confidence.size()", "", WRONG),
    "no barrier before the warps' scans are reused": (
        LOGITS,
        "thread",
        "__syncthreads();  // every warp's scan is read",
        "",
        RACE,
    ),
    "no barrier before the copies are summed": (
        SCORES,
        "thread",
        "__syncthreads();  // the histogram is complete",
        "",
        RACE,
    ),
    "no barrier before the columns are filtered": (
        WINDOWS,
        "thread",
        "__syncthreads();  // the rows are filtered",
        "",
        RACE,
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch, program_for):
    (entry, make_case), sanitizer, sound, faulty, symptom = BUGS[bug]
    metric, batch, params = make_case()

    def plant(source):
        assert source.count(sound) == 1
        return source.replace(sound, faulty)

    def check(program):
        backend = Backend(f"emulator-{sanitizer}", monkeypatch, program)
        backend.check(metric, batch, **params)

    check(program_for(f"emulator-{sanitizer}"))
    planted = Program(programs.emulator(sanitizer, [entry], plant))
    with pytest.raises((KernelFault, AssertionError), match=re.escape(symptom)):
        check(planted)
    planted.close()


@pytest.mark.parametrize("sanitizer", programs.SANITIZERS)
def test_every_kernel_that_is_compiled_is_chosen_for_some_input_and_right(
    sanitizer, monkeypatch, program_for
):
    backend = Backend(f"emulator-{sanitizer}", monkeypatch, program_for(f"emulator-{sanitizer}"))
    launched = set()
    for metric, batch, params in for_every_entry(21, 21):
        launched.update(backend.check(metric, batch, **params)._bound._gpu.launched)
    assert launched == set(programs.CATALOGUE_ENTRIES)
