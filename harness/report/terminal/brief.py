"""Lay out the default summary: the fastest of each case, what is wrong, and where the rest is.

It leaves out the tables of times and profiles, but nothing that qualifies the outcome.
"""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from ...analysis.grouping import group_by
from ...analysis.ranking import Ranking
from .. import conclusions, headline, units
from ..data import ReportData
from ..escape import printable
from ..tables.timings import marks_key, row_label
from ..units import counted
from ..wording import listed, ranks
from . import layout, shared, values


class _Row(NamedTuple):
    case: str
    fastest: str
    time: str = ""
    lead: str = ""
    lead_with_interval: str = ""
    rival: str = ""


_TIE = "tie with"
_HEADINGS = _Row("", "fastest", "one round", "lead", "lead [95%]", "over")
# The first of these sets of columns that fits is used. Without its column, a rival goes below its row.
_CHOICES = (
    ("case", "fastest", "time", "lead_with_interval", "rival"),
    ("case", "fastest", "lead_with_interval", "rival"),
    ("case", "fastest", "lead_with_interval"),
    ("case", "fastest", "lead"),
)


def _winners(data: ReportData, width: int) -> Iterator[Text]:
    """Give each case one line: its fastest correct implementation, and its lead."""
    groups = group_by(data.rankings, lambda ranking: (ranking.case.metric.label, ranking.case.workload))
    rows: list[_Row] = []
    titles: dict[int, str] = {}
    for rankings in groups.values():
        titles[len(rows)], distinct = data.split_titles([one.case for one in rankings])
        rows += [_row(f"  {distinct[ranking.case.id]}", ranking) for ranking in rankings]
    for choice in _CHOICES:
        columns = [name for name in choice if any(getattr(row, name) for row in rows)]
        cells = [[Text(printable(getattr(row, name))) for name in columns] for row in (_HEADINGS, *rows)]
        header, *lines = layout.aligned(cells, right=[name == "time" for name in columns])
        if all(line.cell_len <= width for line in (header, *lines)):
            break
    yield Text(header.plain, "dim")
    for index, (row, line) in enumerate(zip(rows, lines, strict=True)):
        yield from layout.paragraph(titles.get(index, ""), width, "bold", hang=4)
        if not row.rival or "rival" in columns:
            yield line
            continue
        rival = printable(row.rival if row.lead == _TIE else f"over {row.rival}")
        together = Text.assemble(line, " ", rival)
        yield from [together] if together.cell_len <= width else [line, Text(f"      {rival}")]


def _legend(data: ReportData) -> str:
    """Explain the table, and those marks beside a name that this run has."""
    entries = (entry for ranking in data.rankings for entry in ranking.ranked())
    return " ".join([*headline.legend(data), *marks_key(entries)])


def _row(title: str, ranking: Ranking) -> _Row:
    if not (lead := headline.lead_in(ranking)):
        return _Row(title, "none is ranked")
    rival = row_label(lead.over) if lead.over else ""
    if lead.kind == "tie":
        short = in_full = _TIE
        rival = row_label(lead.ties[0]) + (f" and {len(lead.ties) - 1} more" if len(lead.ties) > 1 else "")
    elif lead.ratio and lead.ratio.interval:
        short, in_full = units.ratio(lead.ratio.value), units.ratio(lead.ratio.value, *lead.ratio.interval)
    else:
        short = in_full = "the only one" if lead.kind == "alone" else "unknown"
    time = units.duration(lead.winner.phases["total"].round.typical)
    return _Row(title, row_label(lead.winner), time, short, in_full, rival)


def _timings(data: ReportData, width: int) -> Iterator[Text]:
    if data.run.manifest.kind != "run" or not data.rankings:
        return
    yield from layout.heading("The fastest correct implementation of each case", width)
    yield from _winners(data, width)
    yield from layout.paragraph(_legend(data), width, "dim")
    advice = list(shared.advice(data, width, most_undecided=1))
    remarks = [
        *conclusions.against_baseline(data),
        *conclusions.against_sort(data),
        *conclusions.memory_for_all_rows(data),
        *conclusions.host_syncs(data),
    ]
    if advice or remarks:
        yield Text()
    yield from advice
    for remark in remarks:
        yield from layout.paragraph(remark, width, hang=2)


def _checks(data: ReportData, width: int) -> Iterator[Text]:
    """Say what `verify` has checked. A `run` shows that by its cases."""
    if data.run.manifest.kind != "verify":
        return
    yield from shared.check_counts(data, width)
    executed = [verdict for verdict in data.run.records.verdicts if verdict.status != "skipped"]
    scenarios = {verdict.scenario for verdict in executed if not verdict.case}
    workloads = listed(verdict.scenario for verdict in executed if verdict.case)
    places = [f"in {counted(len(scenarios), 'scenario')}"] if scenarios else []
    if workloads:
        places.append(f"on {workloads}")
    if executed:
        metrics, sizes = (
            listed((one.metric for one in executed), 6),
            ranks(one.world_size for one in executed),
        )
        yield from layout.paragraph(f"Checked {metrics} {' and '.join(places)}, at {sizes}.", width, hang=2)


def _outcome(data: ReportData, width: int) -> Iterator[Text]:
    command = printable(shlex.join(["metricbench", "report", str(data.run.path), "--verbose"]))
    yield Text()
    yield from shared.outcome(data, width)
    yield Text.assemble("Details: ", (command, "cyan"))


SECTIONS = (
    shared.audit_tables,
    _timings,
    _checks,
    shared.skipped,
    shared.failure_list,
    values.section,
    shared.notes,
    _outcome,
)
