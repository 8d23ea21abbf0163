"""Put a history's result, steps and drifts into sentences."""

from ...analysis.estimates import Estimate
from ...store.history import Change, CommitHistory, Ratio
from .. import checks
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
    found = f"{counted(len(history.steps), 'step')} (a change at one commit)"
    if history.drifts:
        found += f" and {counted(len(history.drifts), 'drift')} (a gradual change)"
    measured = sum(one.state not in ("start", "skipped", "not measured") for one in history.commits)
    commits = counted(len(history.commits) - 1, "commit")
    totals = f"The search measured {measured} of the {commits}, and found {found}."
    if history.state != "finished":
        return "Incomplete", f"{totals} To finish the search, repeat the command with --resume."
    if history.passed is None:
        return "Inconclusive", f"{totals} There is no verdict, since {history.caveat}."
    verb = "passes" if history.passed else "fails"
    ends = f"The last commit, {short(history.commit)}, {verb} against the start, {short(history.base)}"
    but = f", but {history.caveat}" if history.caveat else ""
    return "Passed" if history.passed else "Failed", f"{ends}{but}. {totals}"


def sections(history: CommitHistory) -> list[tuple[str, list[str]]]:
    """Return the summary's headings, each with its sentences."""
    titles = {one.commit: one.title for one in history.commits}
    unusable = [f"{short(one.commit)} {one.reason}." for one in history.commits if one.state == "unusable"]
    found = [
        ("Steps: the commits at which something changed", [_step(one, titles) for one in history.steps]),
        ("Drifts: gradual changes that no single commit explains", [_drift(one) for one in history.drifts]),
        (
            "Possible steps, whose timings were too noisy to tell",
            [_step(one, titles) for one in history.unsettled],
        ),
        ("Commits that could not be measured", unusable),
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
    return checks.place(first.where) + (f" and {counted(len(others), 'more check')}" if others else "")


def _step(step: Change, titles: dict[str, str]) -> str:
    if len(step.suspects) > 1:
        why = "Only the last of these commits could be measured, so any of them may be the cause."
        return f"{step.outcome} at {culprit(step)}: {_what(step)}. {why}"
    return f'{step.outcome} at {culprit(step)} "{titles[step.commit]}": {_what(step)}.'


def _drift(drift: Change) -> str:
    return f"{drift.outcome} over {span(drift.base, drift.commit)}: {_what(drift)}, not counting any steps."


def _what(change: Change) -> str:
    subject = f"{checks.subject(change.contender, change.metric)}, in {place(change)}"
    first, base = change.checks[0], short(change.base)
    if ratio := estimate(first.ratio):
        return f"{subject}: {checks.takes(first.what, ratio)} as at {base}"
    return f"{subject}, with {base} as the base: {first.detail.rstrip('.')}"
