"""Read a stored run."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import ValidationError

from ..errors import UsageError, file_error
from . import journal
from .case import Case
from .losses import TaskStates, check_tasks
from .manifest import FORMAT_VERSION, Manifest
from .profile import Profile
from .records import JOURNAL, MANIFEST, PROFILES, SAMPLES, VERDICTS, Records
from .sizes import CaseSize, case_size
from .timings import Timings
from .verdict import Verdict

if TYPE_CHECKING:
    import pandas as pd

R = TypeVar("R", Verdict, Timings, Profile)


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """A run's results. `path`, `ok` and the frames are public; the records behind them are not."""

    path: Path
    manifest: Manifest
    records: Records
    tasks: TaskStates = field(default_factory=TaskStates)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """A frame with a row for each implementation and scenario or timed case."""
        from .frames import verdicts

        return verdicts(self.records.verdicts, self._counted_cases)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """A frame with a row for each round and phase."""
        from .frames import samples

        return samples(self.records.timings, self._counted_cases)

    @cached_property
    def profiles(self) -> pd.DataFrame:
        """A frame with a row for each implementation and timed case."""
        from .frames import profiles

        return profiles(self.records.profiles, self._counted_cases)

    @cached_property
    def costs(self) -> pd.DataFrame:
        """A frame with a row for each metric of an audited script."""
        from .frames import costs

        return costs(self.manifest.costs)

    @cached_property
    def cases(self) -> dict[str, Case]:
        return {case.id: case for case in self.manifest.cases}

    @cached_property
    def sizes(self) -> dict[str, CaseSize]:
        """How much data each case was timed on, by its id."""
        timings: dict[str, list[Timings]] = {name: [] for name in self.cases}
        for one in self.records.timings:
            timings[one.case].append(one)
        return {name: case_size(case, timings[name]) for name, case in self.cases.items()}

    @cached_property
    def _counted_cases(self) -> dict[str, Case]:
        """The cases as the frames show them: `total_rows` is what the metric got, asked for or not."""
        totals = {name: size.total_rows for name, size in self.sizes.items()}
        return {
            name: case.model_copy(update={"total_rows": totals[name]}) for name, case in self.cases.items()
        }

    @property
    def ok(self) -> bool:
        """Whether the run finished, is whole, compared some value, and had only allowed failures.

        An audit is ok if it exited with 0.
        """
        if self.manifest.exit_code is not None:
            return self.manifest.state == "finished" and self.manifest.exit_code == 0
        executed = [
            verdict
            for verdict in self.records.verdicts
            if verdict.status != "skipped" or verdict.merge_checked
        ]
        return (
            self.manifest.state == "finished"
            and any(not verdict.random for verdict in executed)
            and not any(verdict.failed and not verdict.allowed for verdict in executed)
        )

    def __repr__(self) -> str:
        failures = sum(verdict.failed for verdict in self.records.verdicts)
        return f"<Run {self.path}: {len(self.records.verdicts)} verdicts, {failures} failures>"


def load(path: str | os.PathLike[str]) -> Run:
    """Open the run in the folder `path`, finished or not."""
    run = read_run(path)
    losses = run.tasks.losses()
    state = "damaged" if losses and run.manifest.state == "finished" else run.manifest.state
    changes = {"state": state, "notes": [*losses, *run.manifest.notes]}
    return replace(run, manifest=run.manifest.model_copy(update=changes))


def load_for_comparison(path: Path) -> Run:
    """Open a run, and refuse one that has lost records. A comparison needs no reproducer and no trace."""
    run = read_run(path)
    if run.tasks.lost_records:
        raise UsageError(f"{run.path}: cannot be compared. {' '.join(run.tasks.losses())}")
    return run


def read_run(path: str | os.PathLike[str]) -> Run:
    """Read a run with its manifest as it is stored, whatever the run has lost."""
    folder = Path(path)
    if folder.name == MANIFEST and folder.is_file():
        folder = folder.parent
    manifest = read_manifest(folder)
    # The journal is written last and read first, so that a run which is going on seems to lack nothing.
    counted = journal.parse(_bytes(folder / JOURNAL))
    records = Records(
        verdicts=_read(folder / VERDICTS, Verdict),
        timings=_read(folder / SAMPLES, Timings),
        profiles=_read(folder / PROFILES, Profile),
    )
    _check_references(folder, manifest, records)
    return Run(folder, manifest, records, check_tasks(folder, manifest, records, counted))


def read_manifest(folder: Path) -> Manifest:
    file = folder / MANIFEST
    if not file.is_file() and (folder / "new" / MANIFEST).is_file():
        raise UsageError(
            f"{folder}: holds the two runs of a check. Give {folder / 'base'} or {folder / 'new'}."
        )
    if not file.is_file():
        raise UsageError(f"{folder}: holds no run ({MANIFEST} is missing). Give the folder that a run wrote.")
    try:
        content = json.loads(_bytes(file))
    except ValueError as error:
        raise UsageError(f"{file}: is not JSON: {error}") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UsageError(f"{file}: has no format_version, so metricbench did not write it.")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{file}: has format version {version}, and this metricbench reads up to {FORMAT_VERSION}. "
            "Upgrade metricbench to open it."
        )
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        raise UsageError(f"{file}: is damaged: {first_problem(error)}") from None


def _read(file: Path, kind: type[R]) -> list[R]:
    """Read a file of records. Of two with one key the later counts, since a resumed run repeats work."""
    lines = _bytes(file).splitlines(keepends=True)
    found: dict[tuple[object, ...], R] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = kind.model_validate(json.loads(line))
        except ValueError as error:
            if not line.endswith(b"\n"):
                break  # The run was killed, or the disk filled up, in the middle of its last line.
            problem = first_problem(error) if isinstance(error, ValidationError) else error
            advice = "Delete it and the lines after it, and --resume redoes them"
            raise UsageError(f"{file}: line {number} is damaged: {problem}. {advice}.") from None
        found[record.key] = record
    return list(found.values())


def _check_references(folder: Path, manifest: Manifest, records: Records) -> None:
    planned = {(case.id, contender.label) for case in manifest.cases for contender in case.contenders}
    for record in records:
        if record.case is not None and (record.case, record.contender) not in planned:
            raise UsageError(
                f"{folder}: has records of {record.contender} in {record.case}, which {MANIFEST} does not "
                "list. Do its files come from different runs?"
            )


def _bytes(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise file_error(file, "cannot be read", error) from None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
