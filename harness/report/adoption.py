"""Write the lines of Python that build the fastest implementations, with the parameters that were timed."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from keyword import iskeyword
from pathlib import PurePath
from typing import Any

from ..analysis.grouping import group_by
from ..analysis.ranking import Entry, Ranking
from ..store import Case, Contender
from ..store.manifest import FOLDER_PLUGIN
from .data import ReportData
from .escape import printable
from .headline import Lead, failed_scenarios, leads
from .wording import listed

INTRODUCTION = "To use the fastest in your own loop, import metricbench as mb and write:"

_Won = tuple[Ranking, Lead]


def lines(data: ReportData) -> list[str]:
    """Return as few lines as give every contested case its winner, or a variant that is as fast."""
    manifest = data.run.manifest
    if manifest.kind != "run":
        return []
    plugins = [PurePath(file) for file in manifest.config.get("plugins", ())]
    found = []
    for metric, rankings in data.metrics.items():
        contested = [(ranking, lead) for ranking, lead in leads(rankings) if lead.kind != "alone"]
        for cases in group_by(contested, lambda won: won[0].case.num_classes).values():
            for entry, won in _fewest_winners(cases):
                named = [metric] if entry.contender.usage and len(data.metrics) > 1 else []
                remarks = [*named, *_extent(data, won, len(cases)), *_doubts(entry, won)]
                if code := statement(won[0][0].case, entry.contender, plugins):
                    found.append(printable(f"{code}  # {'; '.join(remarks)}" if remarks else code))
    return list(dict.fromkeys(found))


def statement(case: Case, contender: Contender, plugins: Sequence[PurePath] = ()) -> str | None:
    """Return code that assigns the contender to `metric`, or None if it takes an audit's recording."""
    if contender.usage:
        return f"metric = {contender.usage.replace('{device}', _literal(case.device))}"
    if contender.registered_in and any(file.name == FOLDER_PLUGIN for file in plugins):
        return None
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
    imports = _imports(contender.registered_in, plugins) if contender.registered_in else ()
    return "; ".join([*imports, f"metric = mb.{function}({given})"])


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


def _imports(module: str, plugins: Sequence[PurePath]) -> Iterator[str]:
    """Register a user's implementation as the run did. Its metric may be defined in any of the plug-ins."""
    if folders := list(dict.fromkeys(str(file.parent) for file in plugins if file.parent.parts)):
        yield f"import sys; sys.path += [{', '.join(map(_literal, folders))}]"
    for name in dict.fromkeys([*(file.stem for file in plugins), module]):
        if name != "__main__":  # A script or a notebook has registered its own already.
            yield f"import {name}" if all(map(_is_name, name.split("."))) else f"__import__({_literal(name)})"


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not iskeyword(text)


def _literal(value: Any) -> str:
    is_plain_text = isinstance(value, str) and value.isascii()
    return json.dumps(value) if is_plain_text else ascii(value)
