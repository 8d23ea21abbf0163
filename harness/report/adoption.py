"""Write the lines of Python that build the fastest implementations, with the parameters that were timed."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from keyword import iskeyword
from typing import Any

from ..analysis.grouping import group_by
from ..analysis.ranking import Entry, Ranking
from ..store import Case, Contender
from .data import ReportData
from .escape import printable
from .headline import Lead, failed_scenarios, leads
from .wording import listed

INTRODUCTION = "To use the fastest in your own loop, import metricbench as mb and write:"

_Won = tuple[Ranking, Lead]


def lines(data: ReportData) -> list[str]:
    """Return as few lines as give every contested case its winner, or a variant that is as fast."""
    if data.run.manifest.kind != "run":
        return []
    found = []
    for rankings in data.metrics.values():
        contested = [(ranking, lead) for ranking, lead in leads(rankings) if lead.kind != "alone"]
        for cases in group_by(contested, lambda won: won[0].case.num_classes).values():
            for entry, won in _fewest_winners(cases):
                remarks = [*_extent(data, won, len(cases)), *_doubts(entry, won)]
                comment = f"  # {printable('; '.join(remarks))}" if remarks else ""
                found.append(statement(won[0][0].case, entry.contender) + comment)
    return found


def statement(case: Case, contender: Contender) -> str:
    """Return code that assigns the contender to `metric`. Every name from the run is quoted or checked."""
    arguments = {**case.params, **({} if case.device == "cpu" else {"device": case.device})}
    if contender.names_sync:
        arguments["sync"] = contender.sync
    if contender.impl == "module" and contender.variant_of and not contender.registered_in:
        function, names = "module", [case.metric.name]
    else:
        function, names = "create", [case.metric.name, contender.impl]
    plain = [f"{name}={_literal(value)}" for name, value in arguments.items() if _is_name(name)]
    odd = {name: value for name, value in arguments.items() if not _is_name(name)}
    given = ", ".join([*map(_literal, names), *plain, *([f"**{odd!a}"] if odd else [])])
    return f"{_import(contender.registered_in)}metric = mb.{function}({given})"


def _fewest_winners(cases: Sequence[_Won]) -> Iterator[tuple[Entry, list[_Won]]]:
    """Take the contender that is first in the most cases, and so on until no case is left."""

    def firsts(won: _Won) -> dict[str, Entry]:
        return {entry.contender.label: entry for entry in (won[1].winner, *won[1].as_fast)}

    while cases:
        ((label, _),) = Counter(label for won in cases for label in firsts(won)).most_common(1)
        taken = [won for won in cases if label in firsts(won)]
        yield firsts(taken[0])[label], taken
        cases = [won for won in cases if label not in firsts(won)]


def _extent(data: ReportData, won: Sequence[_Won], total: int) -> Iterator[str]:
    """Say which cases a line is for, unless it is for all that have its parameters."""
    if len(won) == total:
        return
    if len(won) == 1:
        yield f"for {data.short_titles[won[0][0].case.id]}"
    else:
        yield f"for {len(won)} of {total} cases"


def _doubts(entry: Entry, won: Sequence[_Won]) -> Iterator[str]:
    """Say what someone who pastes the line must know."""
    label = entry.contender.label
    if scenarios := failed_scenarios(entry):
        yield f"it fails {scenarios}"
    verdicts = [one.verdict for ranking, _ in won if (one := ranking.entry(label)) and one.verdict]
    if others := listed((name for verdict in verdicts for name in verdict.disagrees_with), 2):
        yield f"its value differs from that of {others}"
    if entry.contender.tolerance:
        yield "it is an approximation"
    tied = [lead for _, lead in won if lead.kind == "tie"]
    if any(lead.kind == "unsure" for _, lead in won):
        yield "one launch cannot confirm its lead"
    elif tied:
        where = f" in {len(tied)} of {len(won)} cases" if len(tied) < len(won) else ""
        yield f"it ties with {listed((one.contender.label for lead in tied for one in lead.ties), 2)}{where}"


def _import(module: str | None) -> str:
    """Import the module that registers a user's implementation. A script or a notebook has it already."""
    if module in (None, "__main__"):
        return ""
    return (
        f"import {module}; " if all(map(_is_name, module.split("."))) else f"__import__({_literal(module)}); "
    )


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not iskeyword(text)


def _literal(value: Any) -> str:
    is_plain_text = isinstance(value, str) and value.isascii()
    return json.dumps(value) if is_plain_text else ascii(value)
