"""Put a history's result, steps and drifts into sentences."""

from ...analysis.estimates import Estimate
from ...store.history import Change, CommitHistory, Ratio, Result
from ..tables.model import ratio_cell
from ..units import counted
from ..wording import listed

_SUSPECTS_SHOWN = 5


def short(commit: str) -> str:
    return commit[:7]


def span(base: str, commit: str) -> str:
    return f"{short(base)}..{short(commit)}"


def estimate(ratio: Ratio | None) -> Estimate | None:
    return Estimate(ratio.value, ratio.interval) if ratio else None


def outcome(history: CommitHistory) -> tuple[str, str]:
    """Return the result in a word, and the sentences that follow it."""
    found = counted(len(history.steps), "step")
    if history.drifts:
        found += f" and {counted(len(history.drifts), 'drift')}"
    measured = sum(one.state not in ("start", "skipped", "not measured") for one in history.commits)
    totals = f"Found {found} in {counted(len(history.commits) - 1, 'commit')}, by measuring {measured}."
    if history.state != "finished":
        return "Incomplete", f"{totals} To finish the search, repeat the command with --resume."
    if history.passed is None:
        return "Inconclusive", f"{totals} There is no verdict, since {history.caveat}."
    ends = f"{short(history.commit)} {'passes' if history.passed else 'fails'} against {short(history.base)}"
    but = f", but {history.caveat}" if history.caveat else ""
    return "Passed" if history.passed else "Failed", f"{ends}{but}. {totals}"


def sections(history: CommitHistory) -> list[tuple[str, list[str]]]:
    """Return the summary's headings, each with its sentences."""
    titles = {one.commit: one.title for one in history.commits}
    unusable = [f"{short(one.commit)} {one.reason}." for one in history.commits if one.state == "unusable"]
    found = [
        ("Steps", [_step(one, titles) for one in history.steps]),
        ("Drift that no single commit explains", [_drift(one) for one in history.drifts]),
        ("Perhaps steps, but too noisy to tell", [_step(one, titles) for one in history.unsettled]),
        ("Commits that were stepped over", unusable),
        ("Notes", history.notes),
    ]
    return [(heading, texts) for heading, texts in found if texts]


def culprit(step: Change) -> str:
    """Name the step's commit, or all that it may be if they could not be told apart."""
    if len(step.suspects) < 2:
        return short(step.commit)
    return f"one of {listed(map(short, step.suspects), _SUSPECTS_SHOWN)}"


def place(change: Change) -> str:
    """Say where the change is largest, and in how many other checks it shows."""
    first, *others = change.checks
    return first.where + (f" and {counted(len(others), 'more check')}" if others else "")


def evidence(check: Result) -> str:
    if check.ratio:
        return f"{check.what}() takes {ratio_cell(estimate(check.ratio)).text} the time"
    return ": ".join(filter(None, (check.what, check.detail)))


def _step(step: Change, titles: dict[str, str]) -> str:
    who, why = f'{culprit(step)} "{titles[step.commit]}"', ""
    if len(step.suspects) > 1:
        who, why = culprit(step), " Only the last of them can be measured."
    return f"{step.outcome} at {who}: {_what(step)}.{why}"


def _drift(drift: Change) -> str:
    return f"{drift.outcome} over {span(drift.base, drift.commit)}: {_what(drift)}, apart from any steps."


def _what(change: Change) -> str:
    subject = f"{change.contender} {change.metric} ({place(change)})"
    return ": ".join(filter(None, (subject, evidence(change.checks[0]).rstrip("."))))
