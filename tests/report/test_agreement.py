"""One run gives one answer, in the summary, the tables, the figures and the exports."""

import csv
from io import StringIO
from itertools import combinations

import numpy as np
import pytest

from metricbench.report import headline
from metricbench.report.caveats import caveats
from metricbench.report.data import ReportData
from metricbench.report.exports.csv import files
from metricbench.report.figures import comparisons
from metricbench.report.tables import timings
from tests.analysis.runs import simulate, steady, timed_run
from tests.records import make_case

TIE = "no detectable difference"


def data_of(update, compute=None, baseline="torchmetrics"):
    return ReportData(timed_run(update, compute, case=make_case(impls=update, baseline=baseline)))


def in_table(ranking, phase="total"):
    return {row[0].text: row[-1].text for row in timings.times(ranking, phase).rows}


def summary(data):
    return " ".join(headline.paragraphs(data)["accuracy"])


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_no_two_that_tie_for_first_differ_in_a_table_and_a_winner_differs_from_all(seed):
    rng = np.random.default_rng(seed)
    times = simulate(rng, {name: rng.uniform(1, 1.6) for name in "abcde"})
    times["a"] *= rng.lognormal(0, 0.1, (5, 1))  # Its intervals are wide, so it ties with nearly anybody.
    for baseline in times:
        (ranking,) = data_of(times, baseline=baseline).rankings
        best, table = ranking.fastest["total"], in_table(ranking)
        first = {best.label, *best.ties}
        for pair in combinations(first, 2):
            assert baseline not in pair or {table[name] for name in pair} == {TIE, ""}
        if not best.ties and best.label != baseline:
            assert table[best.label] == "faster"
        if not best.ties and best.label == baseline:
            assert set(table.values()) == {"slower", ""}


def test_one_that_a_table_calls_slower_does_not_tie_by_way_of_an_unsteady_leader():
    unsteady = steady(0.9) * np.array([[0.6], [1.5], [1], [0.7], [1.4]])
    data = data_of({"unsteady": unsteady, "torchmetrics": steady(1), "slow": steady(1.2)})
    (ranking,) = data.rankings
    assert summary(data).startswith("unsteady and torchmetrics tie for first:")
    assert timings.winners(data).rows[0][-1].text == "torchmetrics"
    assert in_table(ranking) == {"unsteady": TIE, "torchmetrics": "", "slow": "slower"}
    notes = comparisons.speedup("", ranking, {}).notes
    assert [note.partition(":")[0] for note in notes] == ["tie", "baseline", "slower"]
    rows = (row for row in csv.DictReader(StringIO(files(data)["summary.csv"])) if row["phase"] == "total")
    assert {row["contender"]: row["verdict"] for row in rows} == in_table(ranking)


@pytest.mark.parametrize("spread", np.linspace(0.02, 0.2, 10))
def test_a_lead_over_the_baseline_is_the_speed_up_in_the_table(spread):
    mine = steady(0.7) * np.exp(spread * np.array([[-1], [1], [0], [-0.5], [0.5]]))
    others = {f"other-{index}": steady(50) for index in range(5)}
    (ranking,) = data_of({"mine": mine, "torchmetrics": steady(1), **others}).rankings
    best, measured = ranking.fastest["total"], ranking.entry("mine").phases["total"]
    assert best.lead == measured.speedup
    assert measured.claim == (TIE if best.ties else "faster")


def test_a_tie_over_the_round_names_the_phases_whose_tables_differ():
    data = data_of(
        {"mine": steady(1), "torchmetrics": steady(2)}, {"mine": steady(2), "torchmetrics": steady(1)}
    )
    assert in_table(data.rankings[0], "compute")["mine"] == "slower"
    assert summary(data).endswith(
        "The tie is for a whole round, whose parts differ: mine is faster than torchmetrics in update(); "
        "mine is slower than torchmetrics in compute()."
    )


def test_a_rank_that_rests_on_a_recurring_cost_is_explained_and_drawn_with_that_cost():
    spiky = steady(1e-3, rounds=10)
    spiky[:, 7] += 0.09
    even = steady(2e-3, rounds=10)
    data = data_of({"spiky": spiky, "torchmetrics": even}, {"spiky": even / 2})
    assert summary(data).startswith("torchmetrics is the fastest")
    (note,) = caveats(data)
    assert note.startswith("spiky has slow rounds of accuracy that recur across launches")
    assert comparisons.phases("", data.rankings[0], {}).notes[1].startswith("10.0 ms")
