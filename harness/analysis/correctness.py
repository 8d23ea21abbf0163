"""The gate's rule for verdicts: what passed must still run and pass, and nothing may start out failing."""

from collections.abc import Sequence

from ..store import Run, Verdict
from .allowances import is_allowed
from .judgement import Check, Outcome


def compare(base: Run, new: Run, allow_failures: Sequence[str]) -> list[Check]:
    before = {verdict.key: verdict for verdict in base.records.verdicts if verdict.status != "skipped"}
    after = {verdict.key: verdict for verdict in new.records.verdicts}
    checks = []
    for key, verdict in (before | after).items():
        if found := _change(before.get(key), after.get(key)):
            outcome, detail = found
            if _allowed(allow_failures, verdict, outcome):
                outcome = "allowed"
            where = verdict.case or f"{verdict.scenario}, world size {verdict.world_size}"
            checks.append(Check("correctness", verdict.metric, verdict.contender, where, "", outcome, detail))
    return checks


def _allowed(patterns: Sequence[str], verdict: Verdict, outcome: Outcome) -> bool:
    if outcome in ("broken", "stopped"):
        # "torchmetrics*" excuses the faults that a library has, and not an upgrade that adds one.
        patterns = [pattern for pattern in patterns if "*" not in pattern.partition("/")[0]]
    # A deliberate removal has no failed verdict of its own for a pattern to match.
    as_failure = verdict.model_copy(update={"status": "error"})
    return outcome not in ("same", "new", "fixed") and is_allowed(patterns, as_failure)


def _change(old: Verdict | None, new: Verdict | None) -> tuple[Outcome, str] | None:
    if new is None or new.status == "skipped":
        if old is None:
            return None
        now = f"is now skipped: {new.reason}" if new else "is gone"
        if old.failed:
            return "known failure", f"failed on the base, and {now}"
        return "stopped", f"passed on the base, and {now}"
    if new.failed:
        outcome: Outcome = "new failure" if old is None else "known failure" if old.failed else "broken"
        return outcome, f"{new.status}: {new.reason}"
    if old is None:
        return "new", ""
    return ("fixed", f"on the base, {old.status}: {old.reason}") if old.failed else ("same", "")
