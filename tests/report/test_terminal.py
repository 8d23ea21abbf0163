"""The summary of `--verbose`. test_terminal_brief.py has the default one."""

import re
from functools import partial
from io import BytesIO, TextIOWrapper

import pytest
from rich.cells import cell_len
from rich.console import Console

from metricbench.report import terminal
from metricbench.store import Records
from tests.records import verdict
from tests.report import runs
from tests.report.runs import case, profiled, simple, stored, timed

printed = partial(runs.printed, verbose=True)

LONG = "torchmetrics-novalidate"
COSTS = {"torchmetrics": (1e-4, 1e-4), LONG: (1e-4, 1e-4), "ignite": (2e-4, 2e-4), "mine": (1e-5, 1e-5)}


@pytest.mark.parametrize("width", [60, 80, 120])
def test_a_row_has_the_statistics_and_a_plain_verdict(tmp_path, width):
    text = printed(simple(tmp_path, COSTS, impls=COSTS), width)
    assert max(map(cell_len, text.splitlines())) <= width
    for name, verdict_ in {"mine": "faster", "ignite": "slower", LONG: "no detectable difference"}.items():
        assert re.search(rf"^{name}\s[^a-z]*(.s[^a-z]*)*× \[\S+, \S+\]\s+{verdict_}$", text, re.MULTILINE)
    assert re.search(r"^mine .* 60\.\d ± \d\.\d µs +(59|60)\.\d µs +30\b", text, re.MULTILINE)
    assert not re.search(r"\btie\b", text)


@pytest.mark.parametrize("width", [80, 120])
def test_only_a_command_to_copy_may_be_wider_than_the_terminal(full, width):
    wide = [line for line in printed(full, width).splitlines() if cell_len(line) > width]
    assert all(line.endswith(f"reproduce: python {full.path}/reproducers/ignite.py") for line in wide)


def test_failures_are_shown_in_the_table_and_in_full(full):
    text = printed(full, 120)
    assert re.search(r"^mine +wrong, not ranked", text, re.MULTILINE)
    assert re.search(r"^ignite † .* faster$", text, re.MULTILINE)
    assert "wrong  ignite  accuracy  2 ranks, empty-rank\n" in text
    assert "rank 0 got 1.5; rank 1 got 4.609e+18; the expected value is 1.5\n" in text
    assert re.search(r"custom-cuda .*: it was skipped", text)
    assert text.splitlines()[-1].startswith("Failed. ")


def test_profiles_point_at_the_line_and_keep_unknown_apart_from_zero(tmp_path):
    only = case()
    unknown = {"host_syncs_per_update": None, "host_syncs_basis": "unknown", "note": "it cannot be modelled"}
    parts = [
        profiled(only, "ignite"),
        profiled(only, "custom-cpu", **unknown),
        profiled(only, "torchmetrics", host_syncs_per_update=0, sync_sites=[]),
    ]
    text = printed(stored(tmp_path, [only], timed(only), *parts), 120).partition("Profiles")[2]
    syncs = dict(re.findall(r"^(\S+) +(\w+) +5 +2 +32 B +16 B", text, re.MULTILINE))
    assert syncs == {"ignite": "1", "custom-cpu": "unknown", "torchmetrics": "0"}
    assert re.search(r"ignite: 1 predicted sync per update \(item\)\s+mine.py:12\s+n \+= hits.item\(\)", text)
    assert "custom-cpu: it cannot be modelled" in text


def test_a_state_that_grows_gets_a_column(tmp_path):
    only = case()
    parts = profiled(only, "ignite", state_bytes_per_row=12), profiled(only, "custom-cpu")
    text = printed(stored(tmp_path, [only], timed(only), *parts), 80)
    assert re.findall(r"^(\S+) .* 16 B +(.+)$", text, re.MULTILINE) == [
        ("ignite", "12 B"),
        ("custom-cpu", "none"),
    ]
    assert "(fixed)" not in text


def test_few_cases_get_a_table_for_each_phase_and_many_a_line(tmp_path, full):
    assert re.findall(r"^One (\w+)\(\)$", printed(simple(tmp_path), 80), re.MULTILINE) == [
        "update",
        "compute",
    ]
    text = printed(full, 120)
    assert "One update()" not in text
    assert re.search(r"update\(\) is (1\.9|2\.0)\d µs, by custom-cpu, which is (19|20)\.\d× \[", text)
    assert re.search(
        r"adds to a step: \+[34]\.\d% \[.*?\] with \S+ to \+(19|20)\.\d% \[.*?\] with\s+torchmetrics", text
    )


def test_a_log_in_ascii_gets_near_characters(full):
    log = TextIOWrapper(BytesIO(), "ascii")
    terminal.show(full, Console(file=log, width=80), verbose=True)
    log.seek(0)
    assert re.search(r"\d us .*\dx \[", log.read())


def test_a_fault_is_told_once_and_no_empty_table_is_shown(tmp_path):
    only = case(impls=["ignite"])
    parts = timed(only, statuses={"ignite": "crash"}), verdict("ignite", "crash", reproducer="a.py")
    text = printed(stored(tmp_path, [only], *parts, Records(files={"a.py": b""})), 80)
    assert text.count("it was crash") == 1
    assert "crash  ignite: accuracy (metric-only)" in text
    assert "median" not in text


def test_a_huge_error_text_is_cut(tmp_path):
    text = printed(stored(tmp_path, [], verdict(status="error", reason="noise " * 10_000)), 80)
    assert len(text) < 2000
    assert "(more in the report)" in " ".join(text.split())
