import json
from pathlib import Path

import numpy as np
import pytest

from metricbench.analysis.ranking import rank
from metricbench.store import Contender
from tests.analysis.runs import make_run, simulate, steady, timed_run, timings
from tests.records import make_case, verdict

TRIALS = 200


def ranked(run):
    (ranking,) = rank(run)
    return ranking


def test_the_published_gtx_1080_timings_give_the_published_means_and_sample_deviations():
    published = json.loads(Path(__file__).with_name("gtx1080.json").read_text())["implementations"]
    ranking = ranked(timed_run({name: [entry["seconds"]] for name, entry in published.items()}))
    for name, entry in published.items():
        measurement = ranking.entry(name).phases["update"]
        assert measurement.round.n == 50
        assert measurement.round.mean == pytest.approx(entry["mean"], rel=1e-6)
        assert measurement.round.std == pytest.approx(entry["std"], rel=1e-6)
        # They come from one process, so they are one launch.
        assert measurement.claim is None
    assert ranking.entry("gpu-tensor").phases["update"].speedup.value == pytest.approx(1.06, abs=0.01)


def test_phases_are_summarised_a_round_and_updates_also_a_call():
    case = make_case(impls=["mine"])
    times = timings(case, "mine", [[2, 4], [6, 20]], [[1, 1], [1, 1]], updates=2)
    phases = ranked(make_run([case], [verdict(case=case)], times)).entry("mine").phases
    assert (phases["update"].round.mean, phases["update"].round.median) == (8, 5)
    assert (phases["update"].call.mean, phases["update"].call.n) == (4, 4)
    assert (phases["compute"].call.mean, phases["total"].call.mean) == (1, 9)


@pytest.mark.parametrize(
    ("seconds", "claim"),
    [(0.5, "faster"), (2, "slower"), (0.98, "no detectable difference"), (1.02, "no detectable difference")],
)
def test_a_claim_needs_more_than_the_smallest_effect(seconds, claim):
    ranking = ranked(timed_run({"mine": steady(seconds), "torchmetrics": steady(1)}))
    measurement = ranking.entry("mine").phases["total"]
    assert (ranking.baseline, measurement.claim) == ("torchmetrics", claim)
    assert measurement.speedup.value == pytest.approx(1 / seconds)


def test_one_launch_claims_nothing_however_large_the_gap():
    ranking = ranked(timed_run({"mine": steady(0.01, 1), "torchmetrics": steady(1, 1)}))
    measurement = ranking.entry("mine").phases["total"]
    assert (measurement.speedup.interval, measurement.claim) == (None, None)
    assert ranking.fastest["total"].ties == ("torchmetrics",)


def test_only_those_that_passed_are_ranked_and_the_first_of_them_replaces_a_wrong_baseline():
    seconds = {"torchmetrics": 0.1, "unverified": 0.2, "slow": 2, "quick": 1}
    case = make_case(impls=seconds)
    times = [t for label, s in seconds.items() for t in timings(case, label, steady(s), steady(s))]
    verdicts = [
        verdict("torchmetrics", "wrong", case=case),
        verdict("slow", case=case),
        verdict("quick", case=case),
    ]
    hang = verdict("quick", "hang", scenario="empty-rank")
    ranking = ranked(make_run([case], [*verdicts, hang, verdict("slow", "wrong", metric="mse")], times))
    assert ranking.baseline == "slow"
    assert [entry.contender.label for entry in ranking.ranked()] == ["quick", "slow"]
    assert ranking.entry("torchmetrics").phases == {}
    assert [entry.scenario_failures for entry in ranking.ranked()] == [(hang,), ()]
    assert ranking.fastest["total"].lead.value == pytest.approx(2)


def fastest_of(seconds, variants, skipped=()):
    contenders = [
        Contender(label=one, impl=one, variant_of=variants.get(one, ())) for one in (*seconds, *skipped)
    ]
    case = make_case(contenders=tuple(contenders))
    times = [record for label, rounds in seconds.items() for record in timings(case, label, rounds, rounds)]
    verdicts = [
        verdict(one.label, "skipped" if one.label in skipped else "pass", case=case) for one in contenders
    ]
    return ranked(make_run([case], verdicts, times))


def test_the_rival_is_the_fastest_that_runs_other_code_and_the_lead_is_the_tables_speed_up():
    rng = np.random.default_rng(0)
    seconds = simulate(rng, {"kernel": 1, "module": 1, "fused": 2, "torchmetrics": 4, "ignite": 8})
    ranking = fastest_of(seconds, {"module": ("kernel", "tensor"), "fused": ("kernel",)})
    best = ranking.fastest["total"]
    assert {best.label, *best.ties} == {"kernel", "module"}
    assert (best.rival, best.undecided) == ("torchmetrics", ())
    assert best.lead_over_rival == ranking.entry(best.label).phases["total"].speedup


def test_a_variant_whose_first_original_cannot_run_belongs_to_the_next():
    seconds = {"module": steady(1), "tensor": steady(1.01), "torchmetrics": steady(3)}
    variants = {"module": ("kernel", "tensor")}
    assert fastest_of(seconds, variants, skipped=["kernel"]).fastest["total"].rival == "torchmetrics"
    assert fastest_of(seconds, variants).fastest["total"].undecided == ("tensor",)


def test_a_winner_is_undecided_against_a_rival_that_only_its_variant_is_shown_to_beat():
    erratic = steady(1.0) * np.array([[0.2], [0.4], [1], [2], [4]])
    seconds = {"kernel": erratic, "module": steady(1.1), "torchmetrics": steady(2)}
    best = fastest_of(seconds, {"module": ("kernel",)}).fastest["total"]
    assert (best.label, best.ties, best.undecided) == ("kernel", ("module",), ("torchmetrics",))


def test_variants_alone_have_no_rival():
    best = fastest_of({"kernel": steady(1), "module": steady(2)}, {"module": ("kernel",)}).fastest["total"]
    assert (best.runner_up, best.rival, best.lead_over_rival, best.undecided) == ("module", None, None, ())


def test_a_case_that_was_never_reached_has_no_baseline():
    ranking = ranked(make_run([make_case()]))
    assert (ranking.baseline, ranking.fastest, ranking.ranked()) == (None, {}, [])


def test_the_added_cost_and_the_floor_come_from_the_baseline_loops():
    loops = [Contender(label=role, impl=role, role=role) for role in ("no-metric", "plain-read")]
    case = make_case(contenders=(Contender(label="mine", impl="mine"), *loops))
    times = [
        *timings(case, "mine", steady(10.6), steady(0.4), updates=10),
        *timings(case, "no-metric", steady(10), updates=10),
        *timings(case, "plain-read", steady(5.3), updates=10),
    ]
    ranking = ranked(make_run([case], [verdict(case=case)], times))
    phases = ranking.entry("mine").phases
    assert phases["update"].added_seconds.interval == pytest.approx((0.06, 0.06))
    assert phases["update"].added_share.value == pytest.approx(0.06)
    assert phases["total"].added_share.value == pytest.approx(0.1)
    assert phases["update"].over_plain_read.value == pytest.approx(2)
    assert ranking.fastest["total"].label == "mine"


@pytest.mark.slow
def test_identical_contenders_rarely_get_a_claim_or_a_clear_winner():
    rng, same = np.random.default_rng(0), dict.fromkeys("abcde", 1.0)
    claims = winners = 0
    for _ in range(TRIALS):
        ranking = ranked(timed_run(*(simulate(rng, same, launch_effect=0.05) for _ in range(2))))
        measurements = [m for entry in ranking.entries for m in entry.phases.values()]
        claims += any(
            m.speedup and not m.speedup.interval[0] < 1 < m.speedup.interval[1] for m in measurements
        )
        winners += any(len(fastest.ties) < 4 for fastest in ranking.fastest.values())
    assert max(claims, winners) <= 0.07 * TRIALS


def test_a_fifth_less_time_is_found_through_drift_and_outliers():
    rng = np.random.default_rng(1)
    runs = (timed_run(simulate(rng, {"mine": 0.8, "torchmetrics": 1})) for _ in range(TRIALS))
    found = [ranked(run).entry("mine").phases["update"] for run in runs]
    assert sum(m.claim == "faster" for m in found) >= 0.95 * TRIALS
    assert sum(m.speedup.interval[0] < 1.25 < m.speedup.interval[1] for m in found) >= 0.95 * TRIALS
