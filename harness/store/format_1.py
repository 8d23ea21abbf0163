"""Find the tasks that have lost records in a run of format 1, whose journal did not count them.

What a task must have stored follows from the manifest and from the other records. The tables here describe
the release that wrote format 1, and so never change.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from .journal import case_task, count_records, subject_task, task_of, verdict_task
from .manifest import Manifest
from .records import VERDICTS, Records
from .verdict import REFERENCE, Verdict

# The scenarios in the order of a subject's verdicts. * marks the quick ones, and ? those for some metrics.
_TABLE = """
    even* subgroup compute-twice* update-after-compute* reset* two-instances back-to-back no-group* ties*?
    absent-class? uneven-rows* uneven-batches* single-row sorted-rows? perfect? zeros? negative? offset*?
    tiny-scale? large-scale? nan? float16* bfloat16 float64 reused-buffer strided requires-grad inference-mode
    autocast two-classes? many-classes? odd-sizes large-batch many-batches? long-stream? empty-rank*
    empty-batch one-rank-updates* random
"""
_MARKS = {word.rstrip("*?"): word for word in _TABLE.split()}
_ORDER = {name: position for position, name in enumerate(_MARKS)}
_SEVERAL_RANKS = ("subgroup", "uneven-batches", "empty-rank", "one-rank-updates")
_SMALLEST_SIZE = ("many-batches", "long-stream")

Place = tuple[int, int]
"""A scenario's position in the order, and a world size."""


def finished_tasks(manifest: Manifest, records: Records) -> set[str]:
    """Name the tasks that a finished run has done, as far as that shows without its journal."""
    tasks = {task_of(record, manifest) for record in records}
    for case in manifest.cases:
        tasks.add(verdict_task(case.id, manifest))
        if manifest.kind == "run" and manifest.config.get("profile", {}).get("enabled"):
            tasks.add(case_task("profiling", case.id))
        if _scenarios(manifest):
            labels = (one.label for one in case.contenders if one.role == "metric")
            tasks |= {subject_task(case.metric.label, label) for label in labels}
    return tasks


def lacking(folder: Path, manifest: Manifest, records: Records, tasks: set[str]) -> set[str]:
    """Pick those of the finished `tasks` that lack records."""
    # A side of a check has samples only of what passed on both sides. Little but its folder tells it apart.
    paired = folder.resolve().name in ("base", "new") and not manifest.config.get("profile", {}).get("traces")
    found = {*_lacking_cases(manifest, records, paired), *_lacking_subjects(manifest, records, tasks)}
    if manifest.state == "finished":
        for name, stored in records.by_file().items():
            if _ends_within_a_line(folder / name) or (name == VERDICTS and not stored):
                found |= {task_of(record, manifest) for record in stored[-1:]}
                found |= tasks - set(count_records(records, manifest))
    return found & tasks


def _ends_within_a_line(file: Path) -> bool:
    return file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")


def _lacking_cases(manifest: Manifest, records: Records, paired: bool) -> Iterator[str]:
    verdicts = {(one.case, one.contender): one for one in records.verdicts}
    launches = Counter((one.case, one.contender) for one in records.timings)
    profiles = {one.key for one in records.profiles}
    for case in manifest.cases:
        given = [verdicts.get((case.id, one.label)) for one in case.contenders if one.role == "metric"]
        passed = [one.contender for one in given if one and one.status == "pass"]
        timed = [one.label for one in case.contenders if launches[case.id, one.label]]
        # Samples are stored launch by launch, so only a cut in the first can remove all of a contender's.
        if passed and manifest.kind == "run" and not paired and (not timed or case.launches == 1):
            timed = [one.label for one in case.contenders if one.label in passed or one.role != "metric"]
        if not all(given) or any(launches[case.id, label] < case.launches for label in timed):
            yield verdict_task(case.id, manifest)
        predicted = [one.contender for one in given if one and one.reason == "needs a GPU"]
        if any((case.id, label) not in profiles for label in (*passed, *predicted)):
            yield case_task("profiling", case.id)


def _lacking_subjects(manifest: Manifest, records: Records, tasks: Collection[str]) -> Iterator[str]:
    """Find the subjects that a cut has left with no verdict, and the one whose last verdicts it took."""
    by_task: dict[str, list[Verdict]] = defaultdict(list)
    for verdict in records.verdicts:
        if verdict.case is None and verdict.scenario in _ORDER:
            by_task[task_of(verdict, manifest)].append(verdict)
    chosen = _scenarios(manifest)
    always = _places(manifest, [name for name in chosen if "?" not in _MARKS[name]])
    tried: dict[str, set[str]] = defaultdict(set)
    for verdicts in by_task.values():
        tried[verdicts[0].metric] |= {one.scenario for one in verdicts if one.status != "skipped"}
    for task in tasks:
        if task.startswith("verifying") and task not in by_task:
            metrics = (metric for metric in tried if task.startswith(f"verifying ({metric!r}, "))
            if always or any(tried[metric] for metric in metrics):
                yield task
    for task, verdicts in list(by_task.items())[-1:]:
        last, expected = verdicts[-1], always | _places(manifest, tried[verdicts[0].metric] & chosen)
        # A reference that fails on plain rows ends the subject's scenarios.
        stopped = any(one.cause == REFERENCE for one in verdicts)
        if not stopped and any(place > (_ORDER[last.scenario], last.world_size) for place in expected):
            yield task


def _scenarios(manifest: Manifest) -> set[str]:
    asked = manifest.config.get("verify", {}).get("scenarios", [])
    asked = ["quick" if manifest.kind == "run" else "all"] if asked is None else asked
    names = {name.strip().lower().replace("_", "-") for name in asked}
    quick = "quick" in names
    return {name for name, word in _MARKS.items() if names & {name, "all"} or (quick and "*" in word)}


def _places(manifest: Manifest, scenarios: Collection[str]) -> set[Place]:
    usual = [case.world_size for case in manifest.cases] if manifest.kind == "run" else [1, 2, 3]
    sizes = set(manifest.config.get("verify", {}).get("world_size") or usual)
    only = {
        "no-group": sizes & {1},
        **dict.fromkeys(_SEVERAL_RANKS, sizes - {1}),
        **{name: set(sorted(sizes)[:1]) for name in _SMALLEST_SIZE},
    }
    return {(_ORDER[name], size) for name in scenarios for size in only.get(name, sizes)}
