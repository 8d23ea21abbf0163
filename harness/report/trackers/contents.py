"""Gather what a tracker gets of a run. Every name in it is a safe file name, or a path made of those."""

import json
import math
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from ...store import Status, file_name
from .. import conclusions, environment
from ..data import ReportData
from ..escape import printable
from ..exports import csv
from ..folder import ReportFolder
from ..tables.contents import named_tables
from ..tables.model import Cell, TextTable

_LONGEST_PLACE = 200  # MLflow takes names of 250 characters.


@dataclass(frozen=True)
class TrackedRun:
    title: str
    outcome: conclusions.Outcome
    summary: str
    config: dict[str, str]
    """The config's values, under names such as `timing.rounds`."""
    environment: dict[str, str]
    numbers: dict[str, float]
    """The count of each status, and the times and speed-ups of the ranked implementations."""
    tables: dict[str, TextTable]
    folder: Path
    """Holds the report's files, `config.json`, and each table as `tables/NAME.csv`."""


def gather(data: ReportData, report: Path, title: str | None, folder: Path) -> TrackedRun:
    """Collect the run's contents, and put its files in the empty `folder`."""
    manifest = data.run.manifest
    tables = {name: table for name, (_, table) in named_tables(data).items()}
    # The user's own files may lie beside the report's, and are not sent.
    for name in ReportFolder(report, data.run.path).files():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(report / name, folder / name)
    (folder / "config.json").write_text(json.dumps(manifest.config, indent=2))
    (folder / "tables").mkdir()
    for name, table in tables.items():
        (folder / "tables" / f"{name}.csv").write_text(csv.one_table(table), "utf-8")
    outcome, why = conclusions.outcome(data)
    return TrackedRun(
        title=printable(title or f"{manifest.name}, {environment.started(manifest)}"),
        outcome=outcome,
        summary=printable(f"{outcome}. {why}"),
        config=dict(_flat(manifest.config)),
        environment={
            file_name(key.lower()): printable(text) for key, text in environment.facts(manifest).items()
        },
        numbers={name: float(value) for name, value in _numbers(data) if math.isfinite(value)},
        tables=tables | {"verdicts": _verdicts(data)},
        folder=folder,
    )


def _flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield file_name(prefix + key), printable(text)


def _numbers(data: ReportData) -> Iterator[tuple[str, float]]:
    statuses = Counter(verdict.status for verdict in data.run.records.verdicts)
    yield from ((f"checks/{status}", statuses[status]) for status in get_args(Status))
    for ranking in data.rankings:
        for entry in ranking.ranked():
            place = f"{file_name(ranking.case.id)}/{file_name(entry.contender.label)}"
            place = place if len(place) <= _LONGEST_PLACE else file_name(place)
            for phase, measured in entry.phases.items():
                yield f"{place}/{phase}_seconds", measured.call.typical
            if speedup := entry.phases["total"].speedup:
                yield f"{place}/speedup", speedup.value
                for end, bound in zip(("low", "high"), speedup.interval or (), strict=False):
                    yield f"{place}/speedup_{end}", bound


def _verdicts(data: ReportData) -> TextTable:
    columns = (
        "metric",
        "contender",
        "scenario",
        "case",
        "world_size",
        "status",
        "allowed",
        "oracle",
        "reason",
    )
    rows = [
        [Cell("" if (value := getattr(verdict, name)) is None else str(value)) for name in columns]
        for verdict in sorted(data.run.records.verdicts, key=lambda one: not one.failed)
    ]
    return TextTable("Verdicts", columns, rows, name="verdicts")
