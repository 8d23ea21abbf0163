"""Print the summary that ends a run. What matters most comes last, where a terminal leaves it in sight."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from ..analysis.series import PHASES
from ..store import Run
from . import conclusions
from . import terminal_layout as layout
from .caveats import caveats
from .data import ReportData
from .escape import printable
from .failures import FailureText, failures, reproduce
from .tables import audit, profiles, timings, verdicts
from .tables.model import TextTable
from .units import counted

_BAD = layout.STYLES["bad"]
_WIDEST = 120
_MOST_IN_DETAIL = 2
_MOST_SKIPS = 12
_MOST_IN_FULL = 40
_LONGEST_DETAIL = 400
_ASCII = str.maketrans({"µ": "u", "×": "x", "±": "~", "†": "*", "…": "...", "─": "-"})


def show(run: Run, console: Console) -> None:
    data, width = ReportData(run), min(console.width, _WIDEST)
    sections = (_audit, _cases, _profiles, _checks, _skipped, _findings, _caveats, _conclusions)
    for section in sections:
        for line in section(data, width):
            console.print(_encodable(line, console.encoding), soft_wrap=True)


def _audit(data: ReportData, width: int) -> Iterator[Text]:
    for table in audit.tables(data):
        yield from _heading(table.title, width)
        yield from layout.table(table, width)


def _cases(data: ReportData, width: int) -> Iterator[Text]:
    detailed = len(data.rankings) <= _MOST_IN_DETAIL
    for ranking in data.rankings:
        rounds = timings.times(ranking, explained=False)
        if not rounds.rows:
            continue
        yield from _heading(data.heading(ranking.case), width)
        yield from _table(rounds, width, apart=False)
        if not detailed:
            for remark in conclusions.update_cost(ranking):
                yield from layout.paragraph(remark, width, hang=2)
        elif ranking.baseline:
            parts = (timings.times(ranking, phase, explained=False) for phase in PHASES if phase != "total")
            for table in (*parts, timings.added(ranking)):
                yield from _table(table, width, apart=True)
    if legend := " ".join(_legend(data, detailed=detailed)):
        yield from [Text(), *layout.paragraph(legend, width, "dim")]


def _legend(data: ReportData, *, detailed: bool) -> Iterator[str]:
    ranked = [ranking.ranked() for ranking in data.rankings]
    if any(len(entries) > 1 for entries in ranked):
        yield "A speed-up is the baseline's time over the implementation's, paired round by round."
    if any(entry.scenario_failures for entries in ranked for entry in entries):
        yield "† Right on the timed data, but fails a scenario: see below."
    yield from timings.loop_notes(each for each in data.rankings if each.baseline)
    if any(ranked) and not detailed:
        yield "The report has tables of update() and compute() apart."


def _profiles(data: ReportData, width: int) -> Iterator[Text]:
    for metric, rankings in data.metrics.items():
        cases = [found for ranking in rankings if (found := data.profiles.get(ranking.case.id))]
        if not cases:
            continue
        records = [profile for case in cases for profile in case]
        largest = f", the most in any of {len(cases)} cases" if len(cases) > 1 else ""
        yield from _heading(f"Profiles of {metric}{largest}", width)
        yield from layout.table(profiles.counts("", records), width)
        for site in profiles.sites(records):
            yield from layout.paragraph(site.summary, width, hang=2)
            where = Text(f"  {printable(site.where)}", "cyan")
            source = layout.paragraph(site.source.strip(), width, "dim", indent=4, hang=2)
            together = Text.assemble(where, *(line[2:] for line in source))
            yield from [together] if together.cell_len <= width else [where, *source]


def _checks(data: ReportData, width: int) -> Iterator[Text]:
    if (table := verdicts.status_counts(data)).rows and data.run.manifest.kind != "audit":
        yield from _heading(table.title, width)
        yield from layout.table(table, width)


def _skipped(data: ReportData, width: int) -> Iterator[Text]:
    rows = verdicts.skipped(data).rows
    if rows:
        yield from _heading("Skipped", width)
    for who, metrics, _, count, reason in rows[:_MOST_SKIPS]:
        checks = counted(int(count.text), "check")
        yield from layout.paragraph(f"{who.text} ({checks} of {metrics.text}): {reason.text}", width, hang=2)
    if len(rows) > _MOST_SKIPS:
        yield Text(f"The report lists {counted(len(rows) - _MOST_SKIPS, 'more reason')}.", "dim")


def _findings(data: ReportData, width: int) -> Iterator[Text]:
    found = failures(data)
    allowed = [failure for failure in found if failure.allowed]
    serious = [failure for failure in found if not failure.allowed]
    if allowed:
        yield from _heading("Failures that the config allows (the report has the details)", width)
        yield from (line for failure in allowed for line in _briefly(failure, width, "yellow"))
    if serious:
        yield from _heading("Failures", width)
    # A fault that shows in a timed case and in a scenario is detailed once, where it has a reproducer.
    told = {(each.who, each.details[0]) for each in serious if each.reproducer and each.details}
    own = [each for each in serious if each.reproducer or (each.who, *each.details[:1]) not in told]
    in_full = own[:_MOST_IN_FULL]
    for failure in serious:
        yield from _in_full(failure, width) if failure in in_full else _briefly(failure, width, _BAD)


def _briefly(failure: FailureText, width: int, style: str) -> list[Text]:
    lines = layout.paragraph(failure.brief, width, hang=7)
    lines[0].stylize(style, 0, len(failure.status))
    return lines


def _in_full(failure: FailureText, width: int) -> Iterator[Text]:
    yield from layout.paragraph(failure.headline, width, _BAD, hang=9)
    for line in (*failure.details, failure.also):
        more = " … (more in the report)" if len(line) > _LONGEST_DETAIL else ""
        yield from layout.paragraph(line[:_LONGEST_DETAIL] + more, width, indent=7, hang=2)
    if failure.reproducer:
        yield Text.assemble("       reproduce: ", (printable(reproduce(failure.reproducer)), "cyan"))
    elif failure.reproducer_lost:
        yield Text("       its reproducer is missing from the run's folder", "dim")


def _caveats(data: ReportData, width: int) -> Iterator[Text]:
    if found := caveats(data):
        yield from _heading("Notes", width)
    for caveat in found:
        yield from layout.paragraph(caveat, width, "yellow", hang=2)


def _conclusions(data: ReportData, width: int) -> Iterator[Text]:
    yield from _heading("Summary", width)
    for metric, paragraphs in conclusions.fastest(data).items():
        for paragraph in paragraphs:
            yield from layout.paragraph(f"{metric}: {paragraph}", width, hang=2)
    word, why = conclusions.outcome(data)
    style = {"Passed": "bold green", "Inconclusive": "bold yellow"}.get(word, "bold red")
    yield from layout.paragraph(f"{word}. {why}", width, style, hang=2)


def _heading(title: str, width: int) -> list[Text]:
    return [Text(), *layout.paragraph(title, width, "bold", hang=2), Text("─" * width, "dim")]


def _table(table: TextTable, width: int, *, apart: bool) -> Iterator[Text]:
    if table.rows:
        yield from [Text()] * apart
        yield from layout.paragraph(table.title, width, "italic")
        yield from layout.table(table, width)


def _encodable(line: Text, encoding: str) -> Text:
    """Replace characters that the log's encoding lacks, which would crash a long run at its end."""
    try:
        line.plain.encode(encoding)
    except UnicodeEncodeError:
        return Text(line.plain.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding))
    return line
