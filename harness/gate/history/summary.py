"""Turns the evidence into what `history.json` says: each commit's ratios, the changes, and the notes."""

import math
from collections.abc import Iterable, Iterator

from ...analysis.estimates import Estimate, Mean
from ...analysis.grouping import group_by
from ...report.checks import place, subject
from ...report.units import counted
from ...report.wording import listed
from ...store import Manifest
from ...store.history import (
    Change,
    CommitHistory,
    CommitResult,
    CommitState,
    Comparison,
    Observation,
    Ratio,
    Result,
)
from ..result import REGRESSIONS
from ..separation import SOURCE_SUFFIXES
from .evidence import Evidence, Finding, has_changed
from .ranges import Range

_NAMES_SHOWN = 8


def summarise(
    commits: Range, evidence: Evidence, setup: Manifest, notes: Iterable[str], *, finished: bool, strict: bool
) -> CommitHistory:
    ends = evidence.full.get(commits.asked)
    steps = _changes(commits, evidence, evidence.steps)
    # Until the search has ended, a drift may be a step that it has not yet found.
    drifts = _changes(commits, evidence, evidence.drifts) if finished else []
    timings = {number: _timings(probe) for number, probe in evidence.probes.items()}
    main = _main_timing([*steps, *drifts], [one for its in timings.values() for one in its])
    passed, caveat = _verdict(evidence, commits, strict)
    of_the_ends = [
        f"From the check of the range's end against its start: {note}"
        for note in (ends.notes if ends else [])
    ]
    unconfirmed = _unconfirmed(evidence) if finished else []
    return CommitHistory(
        state="finished" if finished else "running",
        base=commits.commits[commits.asked[0]].id,
        commit=commits.commits[commits.asked[1]].id,
        passed=passed,
        caveat=caveat,
        steps=steps,
        drifts=drifts,
        unsettled=_changes(commits, evidence, evidence.unsettled),
        notes=[*commits.notes, *notes, *_notes(commits, evidence), *unconfirmed, *of_the_ends],
        timing=main,
        commits=[_commit(commits, evidence, n, timings.get(n, []), main) for n in range(evidence.last + 1)],
        setup=setup,
    )


def _verdict(evidence: Evidence, commits: Range, strict: bool) -> tuple[bool | None, str]:
    """Say what `check` says of the range's end against its start, and qualify a pass that proves little."""
    if (ends := evidence.full.get(commits.asked)) is None:
        return None, "the range's end has not been compared with its start"
    if ends.problem:
        return (
            None,
            f"{'the end' if commits.asked[0] in evidence.usable else 'an end'} of the range {ends.problem}",
        )
    outcomes = [one.outcome for one in ends.observations]
    compared = any(outcome in ("same", "broken", "stopped") for outcome in outcomes)
    if not ends.passed or (strict and ("inconclusive" in outcomes or not compared)):
        return False, ""
    if not compared:
        return True, "nothing was compared"
    if inconclusive := outcomes.count("inconclusive"):
        return True, f"{counted(inconclusive, 'check')} stayed inconclusive"
    return True, "" if evidence.suspects_in(*commits.asked) else "no commit changed a file that was used"


def _changes(commits: Range, evidence: Evidence, findings: Iterable[Finding]) -> list[Change]:
    """Join the checks that show one implementation's change, the oldest change first."""
    groups = group_by(findings, lambda one: (one.pair, *one.observation.place.subject, one.outcome))
    changes = []
    for (pair, metric, contender, outcome), group in sorted(
        groups.items(), key=lambda item: item[0][0][::-1]
    ):
        checks = sorted(
            (_result(one.observation, outcome, one.ratio) for one in group), key=_size, reverse=True
        )
        suspects = [*evidence.suspects_in(pair[0], pair[1] - 1), pair[1]]
        changes.append(
            Change(
                commit=commits.commits[pair[1]].id,
                base=commits.commits[pair[0]].id,
                metric=metric,
                contender=contender,
                outcome=outcome,
                ratio=checks[0].ratio,
                suspects=[commits.commits[number].id for number in suspects],
                checks=checks,
                folder=evidence.full[pair].name,
            )
        )
    return changes


def _result(observation: Observation, outcome: str, ratio: Estimate | None) -> Result:
    if ratio is None:
        return Result(**observation.place._asdict(), outcome=outcome, detail=observation.detail)
    stored = Ratio(value=ratio.value, interval=ratio.interval)
    return Result(**observation.place._asdict(), outcome=outcome, ratio=stored)


def _size(result: Result) -> float:
    return abs(math.log(result.ratio.value)) if result.ratio else 0.0


def _timings(probe: Comparison) -> list[Result]:
    return [
        _result(one, one.outcome, Mean(*one.log_ratio).estimate().exp())
        for one in probe.observations
        if one.log_ratio
    ]


def _main_timing(changes: list[Change], timings: list[Result]) -> Result | None:
    """Choose the timing with the largest change, or else the first. `timings` has every commit's in order."""
    latest = {one.place: one for one in timings}
    changed = [check for change in changes for check in change.checks if check.place in latest]
    chosen = max(changed, key=_size, default=next(iter(timings), None))
    return chosen and latest[chosen.place]


def _commit(
    commits: Range, evidence: Evidence, number: int, timings: list[Result], main: Result | None
) -> CommitResult:
    commit, probe = commits.commits[number], evidence.probes.get(number)
    ratio = next((one.ratio for one in timings if main and one.place == main.place), None)
    state: CommitState
    if number == 0:
        state, ratio, reason = "start", Ratio(value=1.0), ""
    elif probe is None and number in evidence.suspects:
        state, reason = "not measured", "the search did not need to measure it"
    elif probe is None:
        state, reason = "skipped", "no used file changed"
    elif probe.problem:
        state, reason = "unusable", probe.problem
    else:
        state, reason = ("timed", "") if ratio else ("not timed", _why_not_timed(probe, main))
    return CommitResult(
        commit=commit.id,
        date=commit.date,
        title=commit.title,
        state=state,
        ratio=ratio,
        reason=reason,
        timings=timings,
    )


def _why_not_timed(probe: Comparison, main: Result | None) -> str:
    for one in probe.observations:
        failed = one.state and one.rule == "correctness" and one.outcome in (*REGRESSIONS, "allowed")
        if failed and (main is None or one.place.subject == main.place.subject):
            return f"{one.outcome}: {subject(one.contender, one.metric)}"
    return "no timed case passes both here and at the start"


def _notes(commits: Range, evidence: Evidence) -> Iterator[str]:
    if longest := max((len(between) for _, between in evidence.gaps(0, evidence.last)), default=0):
        yield (
            f"Up to {counted(longest, 'commit')} in a row changed a used file without being measured. A "
            "change that was made and undone between two measured commits would go unseen. To measure them "
            "all, repeat the command with --resume --every-commit."
        )
    if evidence.probes and not evidence.suspects:
        changed = (file for one in commits.commits for file in sorted(one.changed_files))
        if unused := listed((file for file in changed if file.endswith(SOURCE_SUFFIXES)), _NAMES_SHOWN):
            yield f"These files changed but were not tested, since no commit that ran used them: {unused}."
    untimed = (one for one, readings in evidence.readings.items() if None in readings.values())
    if names := listed((subject(one.contender, one.metric) for one in untimed), _NAMES_SHOWN):
        yield (
            f"Later commits could not be timed against the start for {names}, which did not pass there or "
            "broke afterwards. Those commits were compared with each other instead. That finds the steps, "
            "but gives no ratios to plot."
        )
    noisy: dict[str, Observation] = {}
    for (base, commit), one in sorted((evidence.retimings | evidence.full).items()):
        span = f"{one.base[:7]}..{one.commit[:7]}"
        if one.problem and base:
            yield f"A change may be hidden in {span}, since one of these two commits {one.problem}"
        if (base, commit) != commits.asked and (left := _left_inconclusive(one)):
            noisy[span] = left
    for timing, spans in group_by(noisy, lambda span: noisy[span].place).items():
        who = f"{timing.what}() of {subject(timing.contender, timing.metric)} in {place(timing.where)}"
        yield (
            f"Noise may hide a change of {who}, within {listed(spans, _NAMES_SHOWN)}. "
            f"In {spans[0]}, {noisy[spans[0]].detail}. A quieter machine or a larger "
            "gate.budget_seconds would show more."
        )


def _unconfirmed(evidence: Evidence) -> list[str]:
    """Report each failure that was seen and that no step explains, since it may be what fails the range."""
    failures = (*REGRESSIONS, "allowed")
    steps = [step for step in evidence.steps if step.observation.state and step.outcome in failures]
    probes = {(0, commit): probe for commit, probe in evidence.probes.items()}
    notes: dict[tuple[str, str], str] = {}
    for (_, commit), comparison in (probes | evidence.full).items():
        explained = {step.observation.place.subject for step in steps if step.pair[0] < commit}
        for one in comparison.observations:
            if one.state and one.outcome in REGRESSIONS and one.place.subject not in explained:
                notes.setdefault(
                    one.place.subject,
                    f"{subject(one.contender, one.metric)} may fail only now and then, since no check of a "
                    f"commit against its parent showed this again. At {comparison.commit[:7]} against "
                    f"{comparison.base[:7]}, in {place(one.where)}, {one.detail.rstrip('.')}.",
                )
    return list(notes.values())


def _left_inconclusive(comparison: Comparison) -> Observation | None:
    """Find a timing that stayed inconclusive, unless its implementation's time is known to have changed."""
    timed = [one for one in comparison.observations if one.ratio]
    changed = {one.place.subject for one in timed if has_changed(one)}
    left = (one for one in timed if one.outcome == "inconclusive" and one.place.subject not in changed)
    return next(left, None)
