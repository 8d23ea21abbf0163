import numpy as np
import pytest

from metricbench.gate.rules import compare_live, compare_stored
from metricbench.store import Profile, SyncSite
from tests.analysis.runs import make_run, simulate, steady, timed_run
from tests.records import make_case, make_manifest, verdict

CASE = make_case(impls=["mine"])
OTHER = verdict("other")


def with_status(status, **manifest):
    return make_run(verdicts=[OTHER, *([verdict("mine", status)] if status else [])], **manifest)


def with_counts(**counts):
    profile = Profile(case=CASE.id, contender="mine", **counts)
    return make_run([CASE], [verdict(case=CASE)], profiles=[profile])


def with_times(environment=None, **seconds):
    environment = make_manifest().environment.model_copy(update=environment or {})
    return timed_run({label: steady(value) for label, value in seconds.items()}, environment=environment)


def outcomes(result, rule):
    return [check.outcome for check in result.checks if check.rule == rule and check.contender == "mine"]


@pytest.mark.parametrize("judge", [compare_live, compare_stored])
@pytest.mark.parametrize(
    ("before", "after", "outcome", "ok"),
    [
        ("pass", "pass", "same", True),
        *(("pass", failure, "broken", False) for failure in ("wrong", "hang", "crash", "error")),
        ("pass", "skipped", "stopped", False),
        ("pass", None, "stopped", False),
        (None, "pass", "new", True),
        ("skipped", "pass", "new", True),
        (None, "wrong", "new failure", False),
        ("wrong", "hang", "known failure", True),
        ("wrong", "skipped", "known failure", True),
        ("wrong", "pass", "fixed", True),
    ],
)
def test_each_change_of_status_has_its_outcome(judge, before, after, outcome, ok):
    result = judge(with_status(before), with_status(after), strict=True)
    assert (outcomes(result, "correctness"), result.ok) == ([outcome], ok)


@pytest.mark.parametrize("after", ["wrong", None])
@pytest.mark.parametrize(
    ("pattern", "ok"),
    [
        *((exact, True) for exact in ("mine/accuracy/even", "mine/accuracy", "mine/accuracy/*")),
        *((broad, False) for broad in ("mine/mse", "mine", "mine/*", "mine/*/even", "*/accuracy")),
    ],
)
def test_only_an_entry_that_names_the_metric_allows_a_pass_to_be_lost(after, pattern, ok):
    new = with_status(after, config={"allow_failures": [pattern]})
    assert compare_live(with_status("pass"), new, strict=False).ok is ok


@pytest.mark.parametrize("cause", ["workload", "shared-launch"])
def test_a_case_that_the_base_failed_through_no_fault_of_its_own_is_not_called_fixed(cause):
    base = make_run(verdicts=[OTHER, verdict("mine", "error", cause=cause)])
    assert outcomes(compare_live(base, with_status("pass"), strict=False), "correctness") == ["inconclusive"]


def test_a_wildcard_allows_a_failure_that_replaces_no_pass():
    new = with_status("wrong", config={"allow_failures": ["mine/*"]})
    assert outcomes(compare_live(with_status(None), new, strict=True), "correctness") == ["allowed"]


@pytest.mark.parametrize("before", ["skipped", "error"])
def test_a_base_on_which_nothing_passes_shows_nothing_and_fails_when_strict(before):
    base, new = (make_run(verdicts=[verdict("mine", status)]) for status in (before, "pass"))
    lenient, strict = (compare_live(base, new, strict=strict) for strict in (False, True))
    assert (lenient.ok, lenient.compared, strict.ok) == (True, False, False)
    assert f"it was {before}" in lenient.checks[0].detail


@pytest.mark.parametrize("status", ["skipped", "error"])
def test_a_check_in_which_nothing_passes_fails(status):
    run = make_run(verdicts=[verdict("mine", status)])
    assert not compare_live(run, run, strict=False).ok


def test_an_unfinished_run_cannot_pass():
    assert not compare_stored(with_status("pass"), with_status("pass", state="running"), strict=False).ok


@pytest.mark.parametrize(
    "count",
    [
        "host_syncs_per_update",
        "host_reads_per_update",
        "collectives_per_update",
        "collectives_per_compute",
        "state_bytes_per_row",
    ],
)
def test_a_count_may_fall_but_not_rise_and_an_unknown_one_is_not_zero(count):
    none, one, unknown = (with_counts(**{count: value}) for value in (0, 1, None))
    assert not compare_live(none, one, strict=False).ok
    assert outcomes(compare_live(one, none, strict=True), "counts") == ["decreased"]
    assert outcomes(compare_live(one, unknown, strict=False), "counts") == ["inconclusive"]
    assert [compare_live(one, unknown, strict=strict).ok for strict in (False, True)] == [True, False]
    assert outcomes(compare_live(unknown, one, strict=True), "counts") == []


def test_counts_that_neither_side_could_take_are_inconclusive():
    run = with_counts(note="Unknown (collectives): rank 0 died.")
    assert outcomes(compare_live(run, run, strict=False), "counts") == ["inconclusive"]


def test_an_implementation_that_never_ran_is_named():
    run = with_status("skipped")
    assert (
        "mine was not tested, since every scenario and case skipped it: it was skipped."
        in compare_live(run, run, strict=False).notes
    )


def test_a_change_within_a_study_is_named_by_its_key():
    def run(name, size):
        metrics = [{"name": name, "label": name, "params": {}}]
        return with_status("pass", config={"study": [{"metrics": metrics, "axes": {"world_size": [size]}}]})

    assert compare_stored(run("mse", 1), run("mae", 2), strict=False).notes[:2] == (
        "Configs differ: study[0].metrics was ['mse'] and is ['mae'].",
        "Configs differ: study[0].axes.world_size was [1] and is [2].",
    )


def test_an_added_synchronisation_is_shown_by_its_line_although_the_others_moved():
    def site(line, source):
        return SyncSite(where=f"mine.py:{line}", source=source, operation="item", per_update=1)

    base = with_counts(host_syncs_per_update=1, sync_sites=[site(5, "a.item()")])
    new = with_counts(host_syncs_per_update=2, sync_sites=[site(5, "b.item()"), site(6, "a.item()")])
    (failure,) = compare_live(base, new, strict=False).failures
    assert failure.detail.endswith("rose from 1 on the base to 2; added at mine.py:5: b.item()")


def test_stored_runs_are_judged_by_ratios_and_the_blind_spot_is_named():
    base = with_times(mine=1, torchmetrics=2)
    slower_machine = compare_stored(base, with_times(mine=3, torchmetrics=6), strict=True)
    assert slower_machine.ok
    assert "cannot show its own slowdown" in slower_machine.notes[0]
    slower_code = compare_stored(base, with_times(mine=0.6, torchmetrics=1), strict=False)
    assert outcomes(slower_code, "time") == ["slower", "slower"]
    assert slower_code.failures[0].timing.ratio.value == pytest.approx(1.2)


@pytest.mark.slow
def test_stored_runs_of_identical_code_rarely_raise_an_alarm():
    rng, seconds = np.random.default_rng(0), dict.fromkeys(["a", "b", "torchmetrics"], 1.0)
    pairs = ([timed_run(simulate(rng, seconds, launch_effect=0.05)) for _ in range(2)] for _ in range(80))
    assert sum(not compare_stored(*pair, strict=False).ok for pair in pairs) <= 2


@pytest.mark.parametrize(
    ("own", "anchors", "outcome"), [(1, 0.5, "inconclusive"), (1, 2, "inconclusive"), (2, 0.8, "slower")]
)
def test_a_change_in_one_phase_of_the_baseline_alone_is_not_put_down_to_the_code(own, anchors, outcome):
    updates = {"mine": steady(1), "torchmetrics": steady(1)}
    new = timed_run(updates, {"mine": steady(own), "torchmetrics": steady(anchors)})
    assert outcomes(compare_stored(timed_run(updates), new, strict=False), "time") == ["same", outcome]


def test_a_library_is_the_anchor_rather_than_the_code_under_test():
    result = compare_stored(with_times(mine=1, ignite=1), with_times(mine=2, ignite=1), strict=False)
    assert outcomes(result, "time") == ["slower", "slower"]


def test_an_anchor_under_test_on_which_others_gain_is_in_doubt():
    result = compare_stored(with_times(mine=1, other=1), with_times(mine=2, other=1), strict=True)
    assert outcomes(result, "time") == ["inconclusive", "inconclusive"]


def test_a_lone_implementation_has_nothing_to_be_judged_by():
    result = compare_stored(with_times(mine=1), with_times(mine=9), strict=False)
    assert outcomes(result, "time") == ["inconclusive", "inconclusive"]


@pytest.mark.parametrize(
    ("change", "outcome", "note"),
    [
        ({"cpu": "Other CPU"}, "inconclusive", "Hardware differs: cpu was Test CPU and is Other CPU."),
        ({"versions": {"torch": "2.11.0"}}, "inconclusive", "torch was 2.13.0 and is 2.11.0"),
        ({"versions": {"torchmetrics": "2.0"}}, "inconclusive", "torchmetrics was absent and is 2.0"),
        ({"versions": {"python": "3.12.1"}}, "inconclusive", "python was 3.11.7 and is 3.12.1"),
        ({"versions": {"python": "3.11.9"}}, "slower", "python was 3.11.7 and is 3.11.9"),
        ({"versions": {"ignite": "0.6"}}, "slower", "ignite was absent and is 0.6"),
    ],
)
def test_differences_are_named_and_those_that_move_the_baseline_stop_a_verdict(change, outcome, note):
    versions = make_manifest().environment.versions | change.get("versions", {})
    new = with_times(change | {"versions": versions}, mine=2, torchmetrics=1)
    result = compare_stored(with_times(mine=1, torchmetrics=1), new, strict=False)
    assert set(outcomes(result, "time")) == {outcome}
    assert note in result.notes[0]


def test_a_case_whose_work_has_changed_is_not_compared():
    def run(batches):
        case = make_case(impls=["mine", "torchmetrics"], batches=batches)
        times = {"mine": steady(batches), "torchmetrics": steady(1)}
        return timed_run(times, case=case, config={"timing": {"batches": batches}})

    result = compare_stored(run(4), run(8), strict=False)
    assert result.ok
    assert result.notes[0] == "Configs differ: timing.batches was 4 and is 8."
    assert result.checks[-1].detail == "the case itself has changed: batches was 4 and is 8"


@pytest.mark.parametrize(("now", "noted"), [({"a": [0.50000001]}, False), ({"a": [0.25]}, True), (0.5, True)])
def test_a_reference_that_gives_other_values_is_noted(now, noted):
    base, new = (make_run([CASE], [verdict(case=CASE, expected=value)]) for value in ({"a": [0.5]}, now))
    assert (
        any("its reference or its data" in note for note in compare_live(base, new, strict=False).notes)
        == noted
    )


@pytest.mark.parametrize("weaker", [{"random": True}, {"left_out": ["spread"]}, {"oracle": "one-process"}])
def test_a_pass_that_shows_less_than_the_bases_has_stopped(weaker):
    sound, weak = (make_run([CASE], [OTHER, verdict(case=CASE, **fields)]) for fields in ({}, weaker))
    assert outcomes(compare_live(sound, weak, strict=False), "correctness") == ["stopped"]
    assert compare_live(weak, weak, strict=False).ok
    assert compare_live(weak, sound, strict=False).ok


def test_a_check_in_which_every_value_is_random_fails():
    run = make_run([CASE], [verdict(status="skipped", random=True), verdict(case=CASE, random=True)])
    (problem,) = compare_live(run, run, strict=False).problems
    assert problem.startswith("No value could be compared")
