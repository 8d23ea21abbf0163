"""Build the tables of times, speed-ups and winners."""

from collections.abc import Iterable, Iterator

from ...analysis.estimates import Estimate
from ...analysis.ranking import Entry, Measurement, Ranking
from ...analysis.series import Phase
from ...store.verdict import SHARED_CAUSES
from .. import headline, units
from ..data import ReportData
from ..wording import ONE_PROCESS, listed
from .model import Cell, TextTable, claim_cell, ratio_cell, time_cell

_MARKS = {
    "†": "marks one that fails a test scenario.",
    "‡": "marks one whose value differs from another implementation's.",
}

_LOOPS = {
    "no-metric": "is the loop without a metric",
    "data-only": "only delivers the batches",
    "plain-read": "only reads the inputs",
    "plain-sort": "only sorts the scores",
}


def phase_label(ranking: Ranking, phase: Phase) -> str:
    """Name the work that a time in `phase` covers, such as `one update()`."""
    if phase != "total":
        return "one step" if phase == "update" and is_loop(ranking) else f"one {phase}()"
    updates = next((entry.samples.updates for entry in ranking.entries if entry.samples), None)
    work = units.counted(updates, "step" if is_loop(ranking) else "update") if updates else "updates"
    return f"a round of {work} and compute()"


def is_loop(ranking: Ranking) -> bool:
    """Return whether the updates were timed together with a model's work."""
    return any(entry.contender.role == "no-metric" for entry in ranking.entries)


def timed_entries(ranking: Ranking, phase: Phase) -> list[Entry]:
    """Return the ranked entries, the fastest first, and then the loops that were timed for scale."""
    loops = [entry for entry in ranking.entries if not entry.ranked and phase in entry.phases]
    return [*ranking.ranked(phase), *loops]


def row_label(entry: Entry) -> str:
    """Return the contender's label, with its error if it is an approximation, and the marks of `_daggers`."""
    label, verdict = entry.contender.label, entry.verdict
    if entry.contender.tolerance and verdict and verdict.error is not None:
        label += f" (error {verdict.error:.1e})"
    if verdict and verdict.definition:
        label += f" ({verdict.definition})"
    return " ".join([label, *_marks(entry)])


def marks_key(entries: Iterable[Entry]) -> list[str]:
    """Explain the marks that `row_label` gives these entries."""
    entries = list(entries)
    used = {mark for entry in entries for mark in _marks(entry)}
    return [*_definitions_key(entries), *(f"{mark} {text}" for mark, text in _MARKS.items() if mark in used)]


def times(ranking: Ranking, phase: Phase = "total", *, explained: bool = True) -> TextTable:
    """Build a phase's table of times. If not `explained`, it has no notes on daggers and loops for scale."""
    rows = [_timed_row(ranking, entry, phase) for entry in timed_entries(ranking, phase)]
    if phase == "total":
        rows += [row for entry in ranking.entries if (row := _unranked_row(entry))]
    if not ranking.baseline:
        remarks = [row for row in rows if len(row) == 2]
        return TextTable("Nothing is ranked", ("implementation", "outcome"), remarks)
    columns = ("implementation", "mean ± std", "median", "n", "speed-up [95%]", "result")
    title = phase_label(ranking, phase).replace("a round", "A round").replace("one", "One")
    notes = list(_notes(ranking, phase))
    if explained and phase == "total":
        notes += [*_definitions_key(ranking.ranked()), *_daggers(ranking), *loop_notes([ranking])]
    elif explained:
        notes += marks_key(ranking.ranked())
    return TextTable(title, columns, rows, notes).without_empty_columns()


def loop_notes(rankings: Iterable[Ranking]) -> list[str]:
    """Return a note that explains the rows that are not implementations, if there are any."""
    unranked = (e.contender for ranking in rankings for e in ranking.entries if e.samples and not e.ranked)
    loops = {contender.label: contender.role for contender in unranked}
    meanings = "; ".join(f"{label} {_LOOPS[role]}" for label, role in loops.items())
    return [f"Some rows compute no metric, and are there for comparison: {meanings}."] if loops else []


def by_added_share(ranking: Ranking) -> list[tuple[Entry, Estimate, Estimate]]:
    """Return each entry with the share and the seconds that it adds to a loop's step, the least first."""
    updates = [(entry, entry.phases["update"]) for entry in ranking.ranked("update")]
    found = [(e, m.added_share, m.added_seconds) for e, m in updates if m.added_share and m.added_seconds]
    return sorted(found, key=lambda item: item[1].value)


def added(ranking: Ranking) -> TextTable:
    rows = []
    for entry, share, seconds in by_added_share(ranking):
        time = units.duration_interval(seconds.value, *seconds.interval or ())
        percent = units.percent_interval(share.value, *share.interval or ())
        rows.append([Cell(row_label(entry)), Cell(time, seconds.value), Cell(percent, share.value)])
    columns = ("implementation", "time per step [95%]", "share of a step [95%]")
    return TextTable("What update() adds to a step of the loop", columns, rows, marks_key(ranking.ranked()))


def memory_floor(ranking: Ranking) -> TextTable:
    ratios = [(entry, entry.phases["update"].over_plain_read) for entry in ranking.ranked("update")]
    rows = [[Cell(row_label(entry)), ratio_cell(ratio)] for entry, ratio in ratios if ratio]
    columns = ("implementation", "times as long [95%]")
    title = "One update(), compared with only reading its inputs"
    return TextTable(title, columns, rows, marks_key(ranking.ranked()))


def against_sort(ranking: Ranking) -> TextTable:
    ratios = [(entry, entry.phases["total"].over_plain_sort) for entry in ranking.ranked()]
    rows = [[Cell(row_label(entry)), ratio_cell(ratio)] for entry, ratio in ratios if ratio]
    columns = ("implementation", "times as long [95%]")
    title = "One round, compared with only sorting its scores"
    return TextTable(title, columns, rows, marks_key(ranking.ranked()))


def winners(data: ReportData) -> TextTable:
    rows: list[list[Cell]] = []
    named: list[Entry] = []
    for ranking in data.rankings:
        case = Cell(data.heading(ranking.case))
        if not (lead := headline.lead_in(ranking)):
            rows.append([case, Cell("none is both correct and timed", tone="bad")])
            continue
        named += filter(None, (lead.winner, lead.over))
        winner = [Cell(row_label(lead.winner)), time_cell(lead.winner.phases["total"].round.typical)]
        ties = listed(entry.contender.label for entry in lead.ties)
        ties = "unknown from one launch" if lead.kind == "unsure" else ties
        over = Cell(row_label(lead.over) if lead.over else "")
        rows.append([case, *winner, ratio_cell(lead.ratio), over, Cell(ties)])
    columns = ("case", "lowest time", "one round", "lead [95%]", "over", "tied with")
    notes = [" ".join(headline.legend(data)), *marks_key(named)]
    return TextTable(
        "The fastest correct implementation of each case", columns, rows if named else [], notes
    ).without_empty_columns()


def _definitions_key(entries: Iterable[Entry]) -> Iterator[str]:
    if len({one.verdict.definition for one in entries if one.verdict and one.verdict.definition}) > 1:
        yield "The values differ, because each follows the definition that is given beside its name."


def _marks(entry: Entry) -> Iterator[str]:
    if entry.scenario_failures:
        yield "†"
    if entry.verdict and entry.verdict.disagrees_with:
        yield "‡"


def _timed_row(ranking: Ranking, entry: Entry, phase: Phase) -> list[Cell]:
    call = entry.phases[phase].call
    mean = Cell(units.mean_and_std(call.mean, call.std), call.mean)
    name = Cell(row_label(entry), tone="" if entry.ranked else "quiet")
    comparison = _comparison(ranking, entry, entry.phases[phase])
    return [name, mean, time_cell(call.median), Cell(str(call.n), call.n), *comparison]


def _comparison(ranking: Ranking, entry: Entry, measured: Measurement) -> list[Cell]:
    if entry.contender.label == ranking.baseline:
        return [Cell("baseline", 1.0, "quiet") if len(ranking.ranked()) > 1 else Cell(), Cell()]
    if not measured.speedup:
        return [Cell(), Cell()]
    return [ratio_cell(measured.speedup), claim_cell(measured.claim)]


def _unranked_row(entry: Entry) -> list[Cell] | None:
    """Say why an implementation is not ranked. A skipped one gets no row: it has its own table."""
    if entry.ranked or entry.contender.role != "metric":
        return None
    name, verdict = Cell(entry.contender.label), entry.verdict
    if verdict is None:
        return [name, Cell("not reached before the run ended", tone="quiet")]
    if verdict.cause in SHARED_CAUSES:
        return [name, Cell("not ranked: the case itself failed", tone="bad")]
    if verdict.failed:
        allowed = " (allowed)" if verdict.allowed else ""
        return [name, Cell(f"{verdict.status}{allowed}, not ranked", tone="bad")]
    return [name, Cell("correct, but not timed", tone="quiet")] if verdict.status == "pass" else None


def _notes(ranking: Ranking, phase: Phase) -> Iterator[str]:
    asked = ranking.case.baseline
    used = ranking.entry(ranking.baseline) if ranking.baseline else None
    compared = len(ranking.ranked()) > 1
    entered = any(asked in (one.label, one.impl) for one in ranking.case.contenders)
    if compared and used and entered and asked not in (used.contender.label, used.contender.impl):
        yield f"{asked} is not ranked here, so {used.contender.label} is the baseline."
    if phase == "total" and ranking.case.oracle == "one-process":
        yield ONE_PROCESS


def _daggers(ranking: Ranking) -> Iterator[str]:
    for entry in ranking.ranked():
        if scenarios := headline.failed_scenarios(entry):
            yield f"† {entry.contender.label} is right here, but fails {scenarios}."
        if entry.verdict and (others := listed(entry.verdict.disagrees_with, 4)):
            yield f"‡ {entry.contender.label} disagrees with {others}, and no reference says which is right."
