"""Lay out the default summary: the fastest of each case, what is wrong, and where the rest is.

It leaves out the tables of times and profiles, but nothing that qualifies the outcome.
"""

import shlex
from collections.abc import Iterator

from rich.text import Text

from ...analysis.grouping import group_by
from ...store import Verdict
from .. import conclusions
from ..data import ReportData
from ..escape import printable
from ..failures import failures, without_exceptions
from ..units import counted
from ..wording import listed, ranks
from . import layout, shared, winners

_MOST_SKIPS = 4


def _timings(data: ReportData, width: int) -> Iterator[Text]:
    if data.run.manifest.kind != "run" or not data.rankings:
        return
    yield from layout.heading("The fastest correct implementation of each case", width)
    yield from winners.table(data, width)
    if remarks := [*conclusions.against_baseline(data), *conclusions.host_syncs(data)]:
        yield Text()
    for remark in remarks:
        yield from layout.paragraph(remark, width, hang=2)
    yield from layout.paragraph(winners.legend(data), width, "dim")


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


def _skipped(data: ReportData, width: int) -> Iterator[Text]:
    """List the commonest reasons to skip, and each one that kept an implementation from a metric or case."""
    verdicts, found = data.run.records.verdicts, failures(data)
    ran = {(one.contender, one.metric) for one in verdicts if one.status != "skipped"}

    def must_show(one: Verdict) -> bool:
        return bool(one.case or one.compute) or (one.contender, one.metric) not in ran

    skips = (one for one in verdicts if one.status == "skipped")
    by_reason = group_by(skips, lambda one: without_exceptions(one.reason, found))
    reasons = sorted(
        by_reason, key=lambda key: (not any(map(must_show, by_reason[key])), -len(by_reason[key]))
    )
    shown = max(_MOST_SKIPS, sum(any(map(must_show, alike)) for alike in by_reason.values()))
    if len(reasons) == shown + 1:  # The last reason takes no more room than a line that counts it.
        shown += 1
    if reasons:
        yield from layout.heading("Skipped", width)
    for reason in reasons[:shown]:
        alike = by_reason[reason]
        who, metrics = listed((one.contender for one in alike), 8), listed((one.metric for one in alike), 2)
        scenarios = {one.scenario for one in alike} - {"audit"}
        where = f" in {listed(sorted(scenarios))}" if 0 < len(scenarios) <= 2 else ""
        text = f"{who} ({counted(len(alike), 'check')} of {metrics}{where}): {shared.shortened(reason)}"
        yield from layout.paragraph(text, width, hang=2)
    if rest := [one for reason in reasons[shown:] for one in by_reason[reason]]:
        where = listed((one.scenario for one in rest), 6)
        text = f"{counted(len(rest), 'more check')} for {len(reasons) - shown} other reasons, in {where}."
        yield from layout.paragraph(text, width, hang=2)


def _outcome(data: ReportData, width: int) -> Iterator[Text]:
    command = printable(shlex.join(["metricbench", "report", str(data.run.path), "--verbose"]))
    yield Text()
    yield from shared.outcome(data, width)
    yield Text.assemble("Details: ", (command, "cyan"))


SECTIONS = (shared.audit_tables, _timings, _checks, _skipped, shared.failure_list, shared.notes, _outcome)
