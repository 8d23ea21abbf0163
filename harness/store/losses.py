"""Find what a run has stored and its folder no longer holds, as after a copy that was cut off."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .journal import count_records, task_of
from .manifest import Manifest
from .records import Records


@dataclass(frozen=True)
class TaskStates:
    """The tasks that a run has finished, sorted by what is left of them."""

    whole: dict[str, int] = field(default_factory=dict)
    """The tasks that have lost nothing, each with its number of records."""
    lost_records: list[str] = field(default_factory=list)
    lost_files: list[str] = field(default_factory=list)
    """The tasks with a reproducer or trace that is absent or empty."""

    def losses(self) -> list[str]:
        """Say what is lost in a sentence, or in none."""
        lost = {"records": self.lost_records, "reproducers or traces": self.lost_files}
        parts = [f"{what} of {_some(tasks)}" for what, tasks in lost.items() if tasks]
        advice = "The same command with --resume redoes what is lost."
        return [f"The run's folder has lost {', and '.join(parts)}. {advice}"] if parts else []


def check_tasks(folder: Path, manifest: Manifest, records: Records, journal: Mapping[str, int]) -> TaskStates:
    counted, present = {**journal, **manifest.tasks}, count_records(records, manifest)
    short = {task for task, number in counted.items() if number != present[task]}
    bare = set(_tasks_without_files(folder, manifest, records))
    return TaskStates(
        {task: present[task] for task in counted if task not in short and task not in bare},
        [task for task in counted if task in short],
        [task for task in counted if task in bare],
    )


def _tasks_without_files(folder: Path, manifest: Manifest, records: Records) -> Iterator[str]:
    for verdict in records.verdicts:
        if verdict.reproducer and not _has_content(folder / verdict.reproducer):
            yield task_of(verdict, manifest)
    for profile in records.profiles:
        if not all(_has_content(folder / trace) for trace in profile.traces):
            yield task_of(profile, manifest)


def _has_content(file: Path) -> bool:
    try:
        return file.stat().st_size > 0
    except (OSError, ValueError):
        return False


def _some(tasks: list[str]) -> str:
    examples = "; ".join([*tasks[:2], "…"] if len(tasks) > 2 else tasks)
    return examples if len(tasks) == 1 else f"{len(tasks)} tasks ({examples})"
