"""The emulator can fail: it catches a planted bug of each kind that CUDA kernels are prone to."""

import re

import pytest

from . import programs
from .backends import Backend
from .batches import draw, for_every_kernel, params_of
from .replay import KernelFault, Program

# The one kernel to build, and a metric, rows and classes that reach it.
SHORT = ("count_short_rows<ClassCounts, float>", "f1", 2000, 10)
LONG = ("count_rows<Hits, float>", "accuracy", 70, 37)
PAIRS = ("sum_packed_pairs<SquaredError, float, float>", "mse", 13_001, None)
RACE, WRONG = "ThreadSanitizer: data race", "not equal"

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
    "shared memory never cleared": (SHORT, "address", "histogram[cell] = 0;", ";", WRONG),
    "no atomic between blocks": (
        SHORT,
        "thread",
        "add_count(static_cast<Index*>(batch.state[state]) + cell, count);",
        "static_cast<Index*>(batch.state[state])[cell] += count;",
        RACE,
    ),
    "no fence before the ticket": (PAIRS, "thread", "__threadfence();  // whoever", "//", RACE),
    "a read past the end": (
        PAIRS,
        "address",
        "batch.rows / kPack;",
        "batch.rows / kPack + 1;",
        "buffer-overflow",
    ),
    "a divergent shuffle": (
        LONG,
        "address",
        "    merge_lanes(scan,",
        "if (has_row) merge_lanes(scan,",
        "divergent",
    ),
    "a misaligned wide load": (LONG, "address", "smaller(to_aligned, classes)", "0", "misaligned load"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch, program_for):
    (entry, metric, rows, classes), sanitizer, sound, faulty, symptom = BUGS[bug]

    def plant(source):
        assert source.count(sound) == 1
        return source.replace(sound, faulty)

    def check(program):
        backend = Backend(f"emulator-{sanitizer}", monkeypatch, program)
        backend.check(metric, draw(metric, rows, classes), **params_of(metric, classes))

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
    for metric, batch, classes in for_every_kernel(20, 20):
        launched.update(backend.check(metric, batch, **params_of(metric, classes))._bound._gpu.launched)
    assert launched == set(programs.ALL_ENTRIES)
