"""The gate's rules: what passed must still run and pass, nothing new may fail, and no count may rise.

They apply to two sides that were timed in turns, and to two stored runs. `slowdowns` has the rule for times.
"""

from collections.abc import Iterable, Iterator, Sequence
from textwrap import shorten
from typing import NamedTuple

from ..analysis import comparability
from ..analysis.allowances import is_allowed
from ..config.schema import Gate
from ..judge.expectation import RELATIVE, agree
from ..report.checks import scenario_place, subject
from ..report.conclusions import not_compared, only_random
from ..report.wording import NO_VALUE_COMPARED, format_value, listed
from ..store import Profile, Run, SyncSite, Verdict
from ..store.verdict import SHARED_CAUSES, THE_BASE
from . import slowdowns
from .result import Check, CheckOutcome, GateResult
from .slowdowns import USUAL, Caution

_CountChange = tuple[str, CheckOutcome, str]


class _Count(NamedTuple):
    what: str
    """Its name in gate.json and junit.xml, by which programs know it."""
    words: str
    """What is counted, to follow "the number of" in a sentence."""


_SYNCS = _Count("host synchronisations an update", "host synchronisations per update()")
_PREDICTED_SYNCS = _Count(f"predicted {_SYNCS.what}", f"{_SYNCS.words}, as predicted for a GPU,")
_READS = _Count("host reads an update", "reads to the host (such as .item()) per update()")
_UPDATE_COLLECTIVES = _Count("collectives an update", "collective calls per update()")
_COMPUTE_COLLECTIVES = _Count("collectives a compute", "collective calls per compute()")
_STATE_GROWTH = _Count("state bytes a row", "bytes by which the state grows per row")
_GRAPH_COUNTS = {
    "compilations_per_update": _Count("compilations an update", "graphs compiled per update()"),
    "executions_per_update": _Count("executions an update", "graphs run per update()"),
    "host_copies_per_update": _Count("copies to the host an update", "copies to the host per update()"),
    "recompiled_for_new_shapes": _Count(
        "recompilations for new shapes of batch", "updates that compile again for a new shape of batch"
    ),
}
_FAILS = {"wrong": "gives a wrong result", "hang": "hangs", "crash": "crashes", "error": "ends in an error"}
_LONGEST_VALUE = 200


def compare_live(
    base: Run, new: Run, *, strict: bool, caution: Caution = USUAL, notes: Iterable[str] = ()
) -> GateResult:
    """Compare two sides that were timed in turns."""
    untimed = broken(base, new)
    times = [
        check
        for check in slowdowns.paired(base, new, _threshold(new), caution)
        if check.outcome != "inconclusive" or (check.metric, check.contender) not in untimed
    ]
    if names := listed((subject(contender, metric) for metric, contender in sorted(untimed)), 8):
        notes = [*notes, f"Timing was stopped for {names}, since what is broken fails however fast it is."]
    return _apply(base, new, times, notes, strict)


def broken(base: Run, new: Run) -> set[tuple[str, str]]:
    """Return the metric and the contender of all that is `broken`. Its time cannot change the result."""
    checks = verdict_checks(base, new, new.manifest.config.get("allow_failures", []))
    return {(check.metric, check.contender) for check in checks if check.outcome == "broken"}


def compare_stored(base: Run, new: Run, *, strict: bool) -> GateResult:
    """Compare two runs that were made at different times."""
    times, anchors = slowdowns.anchored(base, new, _threshold(new))
    notes = [difference.text for difference in comparability.differences(base.manifest, new.manifest)]
    if anchors:
        notes.append(
            "The two runs were timed at different moments, so each time is judged by its ratio to a baseline "
            f"in the same run ({', '.join(anchors)}). The new times are shown as they would be if that "
            "baseline's time had not changed. A baseline cannot show its own slowdown, nor one that all "
            "implementations share, and if the baseline became faster the others look slower. "
            "`metricbench check` times both versions together, and has no such blind spot."
        )
    if base.manifest.state != "finished":
        notes.append("The base run did not finish, so the cases that it never reached count as new.")
    return _apply(base, new, times, notes, strict)


def _apply(base: Run, new: Run, times: list[Check], notes: Iterable[str], strict: bool) -> GateResult:
    verdicts = verdict_checks(base, new, new.manifest.config.get("allow_failures", []))
    checks = (*verdicts, *_count_checks(base, new), *_missing_counts(base, new), *times)
    notes, problems = [*notes, *_skipped_throughout(new), *_redefined(base, new)], []
    notes += not_compared(new.records.verdicts)
    if only_random(new.records.verdicts):
        problems.append(NO_VALUE_COMPARED)
    elif all(verdict.status == "skipped" for verdict in new.records.verdicts):
        reasons = dict.fromkeys(verdict.reason for verdict in new.records.verdicts)
        problems.append(
            f"Nothing could be executed in the new code: {'; '.join(reasons) or 'no case was run'}."
        )
    elif not any(verdict.status == "pass" for verdict in new.records.verdicts):
        problems.append("No scenario or case passed in the new code, so nothing could be compared.")
    elif strict and not any(verdict.status == "pass" for verdict in base.records.verdicts):
        problems.append(
            "No scenario or case passed on the base, so nothing could be compared. That fails under --strict."
        )
    elif not times and not any(check.outcome == "broken" for check in verdicts):
        notes.append("No time was compared, since no timed case passes both on the base and in the new code.")
    if new.manifest.state != "finished":
        problems.append("The new run did not finish, so some of its cases were never checked.")
    return GateResult(checks, tuple(notes), tuple(problems), strict)


def _skipped_throughout(run: Run) -> list[str]:
    """Name the contenders that never ran, lest a CUDA change seem tested on a machine without a GPU."""
    verdicts = run.records.verdicts
    ran = {verdict.contender for verdict in verdicts if verdict.status != "skipped"}
    skipped = {verdict.contender: verdict.reason for verdict in verdicts if verdict.contender not in ran}
    return [
        f"{name} was not tested, since every scenario and case skipped it: {reason.rstrip('.')}."
        for name, reason in skipped.items()
    ]


def _threshold(run: Run) -> float:
    return float(run.manifest.config.get("gate", {}).get("threshold", Gate().threshold))


def verdict_checks(base: Run, new: Run, allow_failures: Sequence[str]) -> list[Check]:
    """Return a check for each scenario and timed case that ran on either side."""
    before, after = ({verdict.key: verdict for verdict in run.records.verdicts} for run in (base, new))
    checks = []
    for key, verdict in (before | after).items():
        if found := _verdict_change(before.get(key), after.get(key)):
            outcome, detail = found
            if _allowed(allow_failures, verdict, outcome):
                outcome = "allowed"
            where = verdict.case or scenario_place(verdict.scenario, verdict.world_size)
            checks.append(Check("correctness", verdict.metric, verdict.contender, where, "", outcome, detail))
    return checks


def _redefined(base: Run, new: Run) -> list[str]:
    """Name the metrics whose expected value changed. They pass, as each side has its own reference."""
    before = {verdict.key: verdict for verdict in base.records.verdicts if verdict.status == "pass"}
    moved = {
        verdict.metric: verdict
        for verdict in new.records.verdicts
        if verdict.case and verdict.status == "pass" and verdict.key in before
        if not agree(before[verdict.key].expected, verdict.expected, RELATIVE)
        and THE_BASE not in verdict.disagrees_with
    }
    return [
        f"The expected value of {metric} in the case {now.case} has changed "
        f"{_from_base(before[now.key].expected, now.expected)}, so its reference or its data has changed. "
        "Each side was judged by its own expected value."
        for metric, now in moved.items()
    ]


def _allowed(patterns: Sequence[str], verdict: Verdict, outcome: CheckOutcome) -> bool:
    if outcome in ("broken", "stopped"):
        # "torchmetrics/*" allows a library's known faults, but not an upgrade that adds one.
        patterns = [pattern for pattern in patterns if _names_the_metric(pattern)]
    # A deliberate removal has no failed verdict of its own for a pattern to match.
    as_failure = verdict.model_copy(update={"status": "error"})
    return outcome not in ("same", "new", "fixed") and is_allowed(patterns, as_failure)


def _names_the_metric(pattern: str) -> bool:
    names = pattern.split("/")[:2]
    return len(names) == 2 and not any("*" in name for name in names)


def _verdict_change(old: Verdict | None, new: Verdict | None) -> tuple[CheckOutcome, str] | None:
    """Classify how a verdict changed, and give the detail. Return None if neither side ran it."""
    absence = "did not run on the base"
    if old and old.status == "skipped":
        absence = f"was skipped on the base ({old.reason})"
        old = None
    if new is None or new.status == "skipped":
        if old is None:
            return None
        now = f"is now skipped: {new.reason}" if new else "no longer exists under this name"
        if old.failed:
            return "known failure", f"it failed on the base, and {now}"
        return "stopped", f"it passed on the base, and {now}"
    if old and old.cause in SHARED_CAUSES and (not new.failed or new.cause in SHARED_CAUSES):
        return "inconclusive", f"the base could not run this case: {old.reason}"
    if new.failed:
        return _failure(old, new, absence)
    if THE_BASE in new.disagrees_with:
        values = _from_base(old and old.expected, new.expected)
        return (
            "broken",
            f"it has no reference to go by, and its value on the same batches has changed {values}",
        )
    if old is None:
        return "new", f"it {absence}, and passes now"
    if not old.failed and (weaker := _weakened(old, new)):
        return "stopped", weaker
    if old.failed:
        return "fixed", f"it passes now, whereas the base {_FAILS[old.status]}: {old.reason}"
    return "same", ""


def _failure(old: Verdict | None, new: Verdict, absence: str) -> tuple[CheckOutcome, str]:
    now = f"now {_FAILS[new.status]}: {new.reason}{_wrong_value(old, new)}"
    if old is None:
        return "new failure", f"it {absence}, and {now}"
    if old.failed:
        return "known failure", f"it failed on the base too, and {now}"
    return "broken", f"it passed on the base, and {now}"


def _wrong_value(old: Verdict | None, new: Verdict) -> str:
    """Give the value that was right on the base and the one that is wrong now, if the runs have both."""
    rank = new.first_rank or 0
    if not old or old.failed or new.status != "wrong":
        return ""
    if rank >= min(len(old.rank_values), len(new.rank_values)):  # A scenario that passes keeps no values.
        return ""
    was, now = old.rank_values[rank], new.rank_values[rank]
    return f"; the value has changed {_from_base(was, now)}" if format_value(was) != format_value(now) else ""


def _from_base(was: object, now: object) -> str:
    before, after = (shorten(format_value(one), _LONGEST_VALUE, placeholder=" …") for one in (was, now))
    return f"from {before} on the base to {after}"


def _weakened(old: Verdict, new: Verdict) -> str | None:
    """Say what the base's pass has shown that the new pass does not, if anything."""
    if new.random and not old.random:
        return "its value could be checked on the base, but now changes from run to run and cannot be"
    if not old.random and (lost := [entry for entry in new.left_out if entry not in old.left_out]):
        return f"these parts of its result were checked on the base, and cannot be now: {listed(lost, 8)}"
    if old.oracle == "reference" and new.oracle != "reference":
        return "its value was checked against a reference on the base, and the metric now has no reference"
    return None


def _count_checks(base: Run, new: Run) -> list[Check]:
    """Return a check for each count of each contender that both runs profiled. Counts are exact."""
    before = {profile.key: profile for profile in base.records.profiles}
    return [
        Check("counts", new.cases[now.case].metric.label, now.contender, now.case, *found)
        for now in new.records.profiles
        if (old := before.get(now.key))
        for found in _count_changes(old, now)
    ]


def _missing_counts(base: Run, new: Run) -> list[Check]:
    """Report passing contenders whose counts are absent on the new side or incomplete on the base."""
    taken = {profile.key for profile in new.records.profiles}
    passed = {(v.case, v.contender) for v in new.records.verdicts if v.status == "pass"}

    def why(old: Profile) -> str:
        if old.key not in taken:
            return "its counts cannot be compared, since only the base was profiled"
        # Unknown synchronisations are no gap, since the host reads are then compared instead.
        gaps = None in (old.host_reads_per_update, old.collectives_per_compute, old.state_bytes_per_row)
        return f"some of its counts could not be taken on the base. {old.note}" if gaps and old.note else ""

    return [
        Check("counts", new.cases[old.case].metric.label, old.contender, old.case, "", "inconclusive", reason)
        for old in base.records.profiles
        if old.key in passed and (reason := why(old))
    ]


def _count_changes(old: Profile, new: Profile) -> Iterator[_CountChange]:
    why = new.note or "the new run's profile lacks it, and gives no reason"
    yield from _host_syncs(old, new, why)
    yield from _collectives(old, new, why)
    for field, count in _GRAPH_COUNTS.items():
        yield from _count(count, getattr(old, field), getattr(new, field), why)
    was, now = old.state_bytes_per_row, new.state_bytes_per_row
    if was and now:
        # A state that keeps its rows grows in steps that depend on its buffers, so sizes are not compared.
        was = now
    yield from _count(_STATE_GROWTH, was, now, why)


def _collectives(old: Profile, new: Profile, why: str) -> Iterator[_CountChange]:
    # An older run has a group at one rank whether or not it is needed, and a library then runs collectives.
    comparable = {old.process_group, new.process_group} != {None, False}
    for count, was, now in (
        (_UPDATE_COLLECTIVES, old.collectives_per_update, new.collectives_per_update),
        (_COMPUTE_COLLECTIVES, old.collectives_per_compute, new.collectives_per_compute),
    ):
        if comparable or was == now:
            yield from _count(count, was, now, why)
        else:
            yield from _count(
                count, was, None, "the single rank had a process group in one run and none in the other"
            )


def _host_syncs(old: Profile, new: Profile, why: str) -> Iterator[_CountChange]:
    was, now = old.host_syncs_per_update, new.host_syncs_per_update
    if old.host_syncs_basis != new.host_syncs_basis and was is not None and now is not None:
        now, why = None, f"it was {old.host_syncs_basis} on the base and is {new.host_syncs_basis} now"
    count = _PREDICTED_SYNCS if old.host_syncs_basis == "predicted" else _SYNCS
    yield from _count(count, was, now, why, _added(old.sync_sites, new.sync_sites))
    if was is None or now is None:
        # Reads such as .item() are what would synchronise, and they can be counted on any device.
        reads = old.host_reads_per_update, new.host_reads_per_update
        yield from _count(_READS, *reads, why, _added(old.read_sites, new.read_sites))


def _count(
    count: _Count, was: float | None, now: float | None, why: str, sites: str = ""
) -> Iterator[_CountChange]:
    if was is None:
        return
    what, number = count.what, f"the number of {count.words}"
    if now is None:
        yield what, "inconclusive", f"{number} is {was:g} on the base, and cannot be compared now: {why}"
    elif now > was:
        yield what, "increased", f"{number} rose from {was:g} on the base to {now:g}{sites}"
    elif now < was:
        yield what, "decreased", f"{number} fell from {was:g} on the base to {now:g}"
    else:
        yield what, "same", ""


def _added(old: Sequence[SyncSite], new: Sequence[SyncSite]) -> str:
    """Name the lines whose count rose. They are matched by text, since paths and line numbers shift."""

    def count(sites: Sequence[SyncSite], source: str) -> float:
        return sum(site.per_update for site in sites if site.source == source)

    added = [site for site in new if count(new, site.source) > count(old, site.source)]
    return "".join(
        dict.fromkeys(f"; added at {site.where}: {site.source or site.operation}" for site in added)
    )
