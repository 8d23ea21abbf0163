"""Build a history's tables: of its steps and drifts, and of its commits."""

from itertools import groupby

from ...analysis.grouping import group_by
from ...store.history import Change, CommitHistory, CommitResult
from ..checks import place, subject
from ..tables.model import Cell, TextTable, Tone, ratio_cell
from ..units import counted
from . import wording
from .wording import short

_LONGEST_TITLE = 72
_GAINS = ("faster", "fixed", "decreased", "new")
_PASSED_OVER = {
    "skipped": "skipped: no file that the metric uses changed",
    "not measured": "not needed by the search",
}


def all_tables(history: CommitHistory) -> list[TextTable]:
    return [table for table in (steps(history), commits(history)) if table.rows]


def tone(outcome: str) -> Tone:
    return "good" if outcome in _GAINS else "warn" if outcome in ("allowed", "inconclusive") else "bad"


def steps(history: CommitHistory) -> TextTable:
    def row(who: str, change: Change) -> list[Cell]:
        check = change.checks[0]
        texts = [
            change.contender,
            change.metric,
            wording.place(change),
            f"{check.what}()" if check.ratio else "",
        ]
        outcome = Cell(change.outcome, tone=tone(change.outcome))
        return [Cell(who), outcome, *map(Cell, texts), ratio_cell(wording.estimate(change.ratio))]

    rows = [row(wording.culprit(step), step) for step in history.steps]
    rows += [row(f"drift over {wording.span(one.base, one.commit)}", one) for one in history.drifts]
    columns = ["commit", "outcome", "implementation", "metric", "seen in", "call", "time after / before"]
    note = (
        "Each step was confirmed by a check of the commit against its parent. The confidence intervals in "
        "brackets are widened to allow for the number of commits and timings that were checked."
    )
    return TextTable("Steps", columns, rows, [note], "steps").without_empty_columns()


def commits(history: CommitHistory, longest_title: int = _LONGEST_TITLE) -> TextTable:
    """Give a row to each commit that was measured, and one to each stretch of the others."""
    found = group_by(history.steps, lambda step: step.commit)
    rows = []
    for passed_over, group in groupby(history.commits, lambda one: one.state in _PASSED_OVER):
        if passed_over:
            rows.append(_stretch(list(group)))
        else:
            rows += (_commit(one, found.get(one.commit, []), longest_title) for one in group)
    notes = []
    if main := history.timing:
        notes = [
            f"The ratio is the time of {main.what}() divided by its time at the start, with a 95% confidence "
            f"interval. It is that of {subject(main.contender, main.metric)} in {place(main.where)}."
        ]
    return TextTable(
        "Commits", ["commit", "date", "title", "time / start's time", "result"], rows, notes, "commits"
    )


def _stretch(stretch: list[CommitResult]) -> list[Cell]:
    first, last = stretch[0].commit, stretch[-1].commit
    name = short(first) if first == last else counted(len(stretch), "commit")
    counts = {state: len(group) for state, group in group_by(stretch, lambda one: one.state).items()}
    texts = [
        f"{count} {_PASSED_OVER[state]}" if len(counts) > 1 else _PASSED_OVER[state]
        for state, count in counts.items()
    ]
    return [Cell(name, tone="quiet"), Cell("; ".join(texts), tone="quiet")]


def _commit(commit: CommitResult, steps: list[Change], longest_title: int) -> list[Cell]:
    if steps:
        words = (step.outcome + (" (here or earlier)" if len(step.suspects) > 1 else "") for step in steps)
        worst = min((tone(step.outcome) for step in steps), key=["bad", "warn", "good"].index)
        result = Cell("; ".join(dict.fromkeys(words)), tone=worst)
    elif commit.state == "unusable":
        result = Cell(commit.reason.partition(":")[0], tone="warn")
    else:
        result = Cell({"start": "start", "not timed": "not timed"}.get(commit.state, ""), tone="quiet")
    title = commit.title if len(commit.title) <= longest_title else f"{commit.title[: longest_title - 1]}…"
    texts = [short(commit.commit), f"{commit.date:%Y-%m-%d}", title]
    return [*map(Cell, texts), ratio_cell(wording.estimate(commit.ratio)), result]
