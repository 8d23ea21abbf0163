"""Build a history's tables: of its steps and drifts, and of its commits."""

from itertools import groupby

from ...analysis.grouping import group_by
from ...store.history import Change, CommitHistory, CommitResult
from ..tables.model import Cell, TextTable, Tone, ratio_cell
from ..units import counted
from . import wording
from .wording import short

_LONGEST_TITLE = 72
_GAINS = ("faster", "fixed", "decreased", "new")
_PASSED_OVER = {"skipped": "skipped: no used file changed", "not measured": "not measured"}


def all_tables(history: CommitHistory) -> list[TextTable]:
    return [table for table in (steps(history), commits(history)) if table.rows]


def tone(outcome: str) -> Tone:
    return "good" if outcome in _GAINS else "warn" if outcome in ("allowed", "inconclusive") else "bad"


def steps(history: CommitHistory) -> TextTable:
    def row(who: str, change: Change) -> list[Cell]:
        check = change.checks[0]
        texts = [change.contender, change.metric, wording.place(change), check.what]
        outcome = Cell(change.outcome, tone=tone(change.outcome))
        return [Cell(who), outcome, *map(Cell, texts), ratio_cell(wording.estimate(change.ratio))]

    rows = [row(wording.culprit(step), step) for step in history.steps]
    rows += [row(f"drift over {wording.span(one.base, one.commit)}", one) for one in history.drifts]
    columns = ["commit", "outcome", "implementation", "metric", "where", "what", "after / before"]
    note = "Each step was confirmed by a check of the commit against its parent. The intervals hold together."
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
        notes = [f"The time is that of {main.contender}'s {main.what}() in {main.where}."]
    return TextTable(
        "Commits", ["commit", "date", "title", "time / start's [95%]", "result"], rows, notes, "commits"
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
        words = (step.outcome + (", here or before" if len(step.suspects) > 1 else "") for step in steps)
        worst = min((tone(step.outcome) for step in steps), key=["bad", "warn", "good"].index)
        result = Cell("; ".join(dict.fromkeys(words)), tone=worst)
    elif commit.state == "unusable":
        result = Cell(commit.reason.partition(":")[0], tone="warn")
    else:
        result = Cell({"start": "start", "not timed": "not timed"}.get(commit.state, ""), tone="quiet")
    title = commit.title if len(commit.title) <= longest_title else f"{commit.title[: longest_title - 1]}…"
    texts = [short(commit.commit), f"{commit.date:%Y-%m-%d}", title]
    return [*map(Cell, texts), ratio_cell(wording.estimate(commit.ratio)), result]
