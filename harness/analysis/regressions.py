"""Apply all the gate's rules, to two sides that were timed in turns or to two stored runs."""

from collections.abc import Iterable

from ..config.schema import Gate
from ..store import Run
from . import comparability, correctness, counts, slowdowns
from .judgement import Check, Judgement


def judge_live(
    base: Run, new: Run, *, strict: bool, bias: float = 0.0, notes: Iterable[str] = ()
) -> Judgement:
    """Judge two sides that were timed in turns. Their interpreters may differ in speed by `bias`."""
    return _judge(base, new, slowdowns.paired(base, new, _threshold(new), bias=bias), notes, strict)


def judge_stored(base: Run, new: Run, *, strict: bool) -> Judgement:
    """Judge two runs that were made at different times."""
    times, anchors = slowdowns.anchored(base, new, _threshold(new))
    notes = [difference.text for difference in comparability.differences(base.manifest, new.manifest)]
    if anchors:
        notes.append(
            f"Times are judged as ratios to a baseline within each run ({', '.join(anchors)}). A baseline "
            "cannot show its own slowdown, nor one that all implementations share, and if it became faster "
            "the others look slower. `metricbench check` has no such blind spot."
        )
    if base.manifest.state != "finished":
        notes.append("The base run did not finish, so what it never reached counts as new.")
    return _judge(base, new, times, notes, strict)


def _judge(base: Run, new: Run, times: list[Check], notes: Iterable[str], strict: bool) -> Judgement:
    verdicts = correctness.compare(base, new, new.manifest.config.get("allow_failures", []))
    checks = (*verdicts, *counts.compare(base, new), *counts.missing(base, new), *times)
    notes, problems = [*notes, *_skipped_throughout(new), *correctness.redefined(base, new)], []
    if all(verdict.status == "skipped" for verdict in new.records.verdicts):
        reasons = dict.fromkeys(verdict.reason for verdict in new.records.verdicts)
        problems.append(f"Nothing could be executed: {'; '.join(reasons) or 'no case was run'}.")
    elif not any(verdict.status == "pass" for verdict in new.records.verdicts):
        problems.append("Nothing passed, so nothing could be compared.")
    elif strict and not any(verdict.status == "pass" for verdict in base.records.verdicts):
        problems.append("Nothing passed on the base, so nothing could be compared.")
    elif not times:
        notes.append("No time was compared: no timed case passes on both sides.")
    if new.manifest.state != "finished":
        problems.append("The new run did not finish.")
    return Judgement(checks, tuple(notes), tuple(problems), strict)


def _skipped_throughout(run: Run) -> list[str]:
    """Name the contenders that never ran, lest a CUDA change seem tested on a machine without a GPU."""
    verdicts = run.records.verdicts
    ran = {verdict.contender for verdict in verdicts if verdict.status != "skipped"}
    skipped = {verdict.contender: verdict.reason for verdict in verdicts if verdict.contender not in ran}
    return [f"{name} was skipped throughout: {reason.rstrip('.')}." for name, reason in skipped.items()]


def _threshold(run: Run) -> float:
    return float(run.manifest.config.get("gate", {}).get("threshold", Gate().threshold))
