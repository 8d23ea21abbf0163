"""Lay out the parts that the brief and the verbose summary share."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from ...analysis.grouping import group_by
from ...store import Verdict
from ...store.verdict import left_unjudged
from .. import adoption, conclusions, headline
from ..caveats import PREDICTED_SYNCS, caveats
from ..data import ReportData
from ..escape import printable
from ..failures import FailureText, failures, reproduce, without_exceptions, worth_details
from ..tables import audit, verdicts
from ..tables.model import Tone
from ..units import counted
from ..wording import COMMAND_FOLLOWS, listed
from . import layout

_MOST_IN_FULL, _MOST_IN_FULL_IF_VERBOSE = 6, 40
_MOST_SKIPS, _MOST_SKIPS_IF_VERBOSE = 4, 12
_LONGEST_DETAIL = 400


def audit_tables(data: ReportData, width: int) -> Iterator[Text]:
    for table in audit.tables(data):
        yield from layout.heading(table.title, width)
        yield from layout.table(table, width)


def advice(data: ReportData, width: int, most_undecided: int | None = None) -> Iterator[Text]:
    """Say what is undecided, and how to use the fastest. Code is never wrapped, so that it can be copied."""
    for sentence in headline.undecided(data, most_undecided):
        yield from layout.paragraph(sentence, width, hang=2)
    if lines := adoption.lines(data):
        yield from layout.paragraph(adoption.INTRODUCTION, width)
        yield from (Text(f"  {line}", "cyan") for line in lines)
    for sentence in conclusions.fusing(data):
        yield from layout.paragraph(sentence, width, hang=2)


def check_counts(data: ReportData, width: int) -> Iterator[Text]:
    if (table := verdicts.status_counts(data)).rows and data.run.manifest.kind != "audit":
        yield from layout.heading(table.title, width)
        yield from layout.table(table, width)


def skipped(data: ReportData, width: int, *, verbose: bool = False) -> Iterator[Text]:
    """List the commonest reasons to skip, and each one that kept an implementation from a metric or case."""
    verdicts, found = data.run.records.verdicts, failures(data)
    ran = {(one.contender, one.metric) for one in verdicts if one.status != "skipped"}

    def must_show(one: Verdict) -> bool:
        return bool(one.case or one.compute) or (one.contender, one.metric) not in ran

    is_audit = data.run.manifest.kind == "audit"
    skips = left_unjudged(verdicts) if is_audit else [one for one in verdicts if one.status == "skipped"]
    by_reason = group_by(skips, lambda one: without_exceptions(one.reason, found))
    reasons = sorted(
        by_reason, key=lambda key: (not any(map(must_show, by_reason[key])), -len(by_reason[key]))
    )
    shown = max(
        _MOST_SKIPS_IF_VERBOSE if verbose else _MOST_SKIPS,
        sum(any(map(must_show, alike)) for alike in by_reason.values()),
    )
    if len(reasons) == shown + 1:  # The last reason takes no more room than a line that counts it.
        shown += 1
    if reasons:
        yield from layout.heading("Not judged" if is_audit else "Skipped", width)
    for reason in reasons[:shown]:
        alike = by_reason[reason]
        who, metrics = listed((one.contender for one in alike), 8), listed((one.metric for one in alike), 2)
        scenarios = {one.scenario for one in alike} - {"audit"}
        where = f" in {listed(sorted(scenarios))}" if 0 < len(scenarios) <= 2 else ""
        why = reason if verbose else _shortened(reason)
        text = f"{who} ({counted(len(alike), 'check')} of {metrics}{where}): {why}"
        if is_audit:
            names = map(audit.name_of, alike)
            text = f"{listed(names, 8)}: {reason.removeprefix('not judged: ')}"
        yield from layout.paragraph(text, width, hang=2)
    if rest := [one for reason in reasons[shown:] for one in by_reason[reason]]:
        where = listed((one.scenario for one in rest), 6)
        text = f"{len(rest)} more checks were skipped for {len(reasons) - shown} other reasons, in {where}."
        yield from layout.paragraph(text, width, hang=2)


def failure_list(data: ReportData, width: int, *, verbose: bool = False) -> Iterator[Text]:
    """List the allowed failures in a line each, and then the others, the first of them in full."""
    found = failures(data)
    is_audit = data.run.manifest.kind == "audit"
    who_allows = "--allow accepts" if is_audit else "the config allows"
    if allowed := [failure for failure in found if failure.allowed]:
        yield from layout.heading(f"Failures that {who_allows}", width)
        yield from _in_a_line_each(allowed, width, "warn")
        for advice, alike in group_by((one for one in allowed if one.advice), lambda one: one.advice).items():
            yield from layout.paragraph(f"To fix {listed(one.who for one in alike)}: {advice}", width, hang=2)
    if serious := [failure for failure in found if not failure.allowed]:
        yield from layout.heading("Failures", width)
    in_full = worth_details(serious)[: _MOST_IN_FULL_IF_VERBOSE if verbose else _MOST_IN_FULL]
    for number, failure in enumerate(in_full):
        essentials = (without_exceptions(line, in_full[:number]) for line in failure.essentials)
        details = failure.details if verbose else essentials
        # An audit's reason is long because it explains, and ends with the true value.
        yield from failure_in_full(failure, details if is_audit else map(_shortened, details), width)
    yield from _in_a_line_each((failure for failure in serious if failure not in in_full), width, "bad")


def _in_a_line_each(found: Iterable[FailureText], width: int, tone: Tone) -> Iterator[Text]:
    """Give one line to all the implementations that fail in the same way in the same places."""
    for (status, places), alike in group_by(found, lambda one: (one.status, one.places)).items():
        lines = layout.paragraph(f"{status:5}  {listed(one.subject for one in alike)}{places}", width, hang=7)
        lines[0].stylize(layout.STYLES[tone], 0, len(status))
        yield from lines


def failure_in_full(failure: FailureText, details: Iterable[str], width: int) -> Iterator[Text]:
    yield from layout.paragraph(failure.headline, width, layout.STYLES["bad"], hang=9)
    for line in (*details, failure.also):
        yield from layout.paragraph(line, width, indent=7, hang=2)
    if failure.reproducer:
        yield Text.assemble("       reproduce: ", (printable(reproduce(failure.reproducer)), "cyan"))
    elif failure.reproducer_lost:
        yield Text("       The script that reproduces this is missing from the run's folder.", "dim")


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_DETAIL else f"{text[:_LONGEST_DETAIL]} … (more in the report)"


def notes(data: ReportData, width: int, *, verbose: bool = False) -> Iterator[Text]:
    # The brief summary has no profiles, and its sentence on waiting says itself what is predicted.
    if found := [caveat for caveat in caveats(data) if verbose or caveat != PREDICTED_SYNCS]:
        yield from layout.heading("Notes", width)
    for caveat in found:
        text, _, command = caveat.partition(COMMAND_FOLLOWS)
        yield from layout.paragraph(text, width, "yellow", hang=2)
        if command:
            yield Text(f"  {printable(command)}", "cyan")


def outcome(data: ReportData, width: int) -> list[Text]:
    word, why = conclusions.outcome(data)
    style = {"Passed": "bold green", "Inconclusive": "bold yellow"}.get(word, "bold red")
    return layout.paragraph(f"{word}. {why}", width, style, hang=2)
