import json
import re
import subprocess
import sys

import pandas as pd
import pytest

pytestmark = pytest.mark.slow  # These tests share reports that take seconds to draw.


def test_the_samples_are_all_there_unrounded(full, full_report):
    samples = pd.read_csv(full_report / "samples.csv", converters={"seconds": float})
    assert samples.seconds.tolist() == full.samples.seconds.tolist()
    assert samples.contender.tolist() == full.samples.contender.tolist()


def test_the_summary_follows_from_the_samples(full_report):
    keys = ["case", "contender", "phase"]
    samples = pd.read_csv(full_report / "samples.csv").query("contender != 'mine'")
    samples["call"] = samples.seconds / samples.updates.where(samples.phase == "update", 1)
    expected = samples.groupby(keys).call.agg(n="size", mean="mean", std="std", median="median")
    summary = pd.read_csv(full_report / "summary.csv").dropna(subset="phase").set_index(keys).sort_index()
    pd.testing.assert_frame_equal(summary[expected.columns], expected, check_dtype=False, atol=0, rtol=1e-8)
    assert set(summary.verdict.dropna()) <= {"faster", "slower", "no detectable difference"}


def test_the_summary_lists_a_wrong_implementation_without_times(full_report):
    mine = pd.read_csv(full_report / "summary.csv").query("contender == 'mine'")
    assert mine.status.tolist() == ["wrong"] * 3
    assert mine[["mean", "speedup", "verdict"]].isna().all(axis=None)


def test_markdown_and_latex_hold_the_same_rows(full_report):
    markdown, latex = ((full_report / name).read_text() for name in ("tables.md", "tables.tex"))
    row = re.search(r"^\| custom-cpu \| \S+ ± .*\| faster \|$", markdown, re.MULTILINE)[0]
    assert re.findall(r"[\d.]+", row) in [re.findall(r"[\d.]+", line) for line in latex.splitlines()]
    assert latex.isascii()


def test_every_latex_table_has_a_label_of_its_own_after_its_caption(full, full_report):
    source = (full_report / "tables.tex").read_text()
    labels = re.findall(r"^\\caption\{.*\}\n\\label\{(.*?)\}", source, re.MULTILINE)
    assert len(set(labels)) == source.count(r"\begin{table}")
    assert {"tab:fastest", "tab:checks", f"tab:times.{full.manifest.cases[0].id}"} <= set(labels)


def test_the_markdown_summary_has_the_answers_and_the_failures(full_report):
    text = (full_report / "summary.md").read_text()
    assert "**Failed.**" in text
    assert "**accuracy**: custom-cpu is the fastest correct implementation" in text
    assert "rank 0 got 1.5; rank 1 got 4.609e+18; the expected value is 1.5" in text


def test_pytest_benchmark_compares_the_json(full, full_report, tmp_path):
    command = [sys.executable, "-m", "pytest_benchmark", "compare", full_report / "pytest-benchmark.json"]
    shown = subprocess.run(
        [*command, "--csv", "read"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    first = full.manifest.cases[0].id
    assert f"update[{first}/ignite]" in shown.stdout
    read = pd.read_csv(tmp_path / "read.csv").set_index("name")
    seconds = full.samples.query("case == @first and contender == 'ignite' and phase == 'update'").seconds
    row = read.loc[f"metricbench::update[{first}/ignite]"]
    assert (row["mean"], row["stddev"]) == pytest.approx((seconds.mean() / 4, seconds.std() / 4))
    assert not any("/mine]" in name for name in read.index)


def test_the_json_has_what_github_action_benchmark_reads(full_report):
    benchmarks = json.loads((full_report / "pytest-benchmark.json").read_text())["benchmarks"]
    assert len({each["fullname"] for each in benchmarks}) == len(benchmarks) == (3 * 5 + 4) * 3
    for stats in (each["stats"] for each in benchmarks):
        assert stats["rounds"] == 30
        assert stats["stddev"] > 0
        assert stats["ops"] == pytest.approx(1 / stats["mean"])
