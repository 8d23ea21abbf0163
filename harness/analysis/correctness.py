"""Compare verdicts for the gate: what passed must still run and pass, and nothing new may fail."""

import math
from collections.abc import Sequence
from typing import Any

from ..store import Run, Verdict
from ..store.verdict import SHARED_CAUSES, THE_BASE
from .allowances import is_allowed
from .findings import format_value
from .judgement import Check, CheckOutcome


def compare(base: Run, new: Run, allow_failures: Sequence[str]) -> list[Check]:
    """Return a check for each scenario and timed case that ran on either side."""
    before, after = ({verdict.key: verdict for verdict in run.records.verdicts} for run in (base, new))
    checks = []
    for key, verdict in (before | after).items():
        if found := _change(before.get(key), after.get(key)):
            outcome, detail = found
            if _allowed(allow_failures, verdict, outcome):
                outcome = "allowed"
            where = verdict.case or f"{verdict.scenario}, world size {verdict.world_size}"
            checks.append(Check("correctness", verdict.metric, verdict.contender, where, "", outcome, detail))
    return checks


def redefined(base: Run, new: Run) -> list[str]:
    """Name the metrics whose expected value changed. They pass, as each side has its own reference."""
    before = {verdict.key: verdict for verdict in base.records.verdicts if verdict.status == "pass"}
    moved = {
        verdict.metric: verdict.case
        for verdict in new.records.verdicts
        if verdict.case and verdict.status == "pass" and verdict.key in before
        if _differs(before[verdict.key].expected, verdict.expected) and THE_BASE not in verdict.disagrees_with
    }
    return [
        f"The right value of {metric} is not the base's, as in {case}: its reference or its data has changed."
        for metric, case in moved.items()
    ]


def _differs(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() != new.keys() or any(_differs(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) != len(new) or any(map(_differs, old, new))
    if isinstance(old, float) and isinstance(new, float):
        return not math.isclose(old, new, rel_tol=1e-4)
    return bool(old != new)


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


def _change(old: Verdict | None, new: Verdict | None) -> tuple[CheckOutcome, str] | None:
    """Classify how a verdict changed, and give the detail. Return None if neither side ran it."""
    absence = ""
    if old and old.status == "skipped":
        absence = f"was skipped on the base: {old.reason}"
        old = None
    if new is None or new.status == "skipped":
        if old is None:
            return None
        now = f"is now skipped: {new.reason}" if new else "is gone"
        if old.failed:
            return "known failure", f"failed on the base, and {now}"
        return "stopped", f"passed on the base, and {now}"
    if old and old.cause in SHARED_CAUSES and (not new.failed or new.cause in SHARED_CAUSES):
        return "inconclusive", f"the base could not run this case: {old.reason}"
    if new.failed:
        outcome: CheckOutcome = "new failure" if old is None else "known failure" if old.failed else "broken"
        return outcome, f"{new.status}: {new.reason}"
    if THE_BASE in new.disagrees_with:
        values = f"{format_value(new.expected)} for {format_value(old and old.expected)}"
        return "broken", f"it has no reference, and its value on the same batches has changed: {values}"
    if old is None:
        return "new", absence
    return ("fixed", f"on the base, {old.status}: {old.reason}") if old.failed else ("same", "")
