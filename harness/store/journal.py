"""Say which task each record belongs to, and read the journal, which counts each finished task's records.

A task is whole if the run's files still hold as many of its records as were counted when it was stored.
"""

import json
from collections import Counter
from contextlib import suppress

from ..text import encodable
from .manifest import Manifest
from .profile import Profile
from .records import Records
from .timings import Timings
from .verdict import Verdict


def case_task(stage: str, case: str) -> str:
    return f"{stage} {case}"


def subject_task(metric: str, contender: str) -> str:
    return f"verifying {(encodable(metric), encodable(contender))}"


def verdict_task(case: str, manifest: Manifest) -> str:
    """Name the task that gives a case's verdicts."""
    return case_task("timing" if manifest.kind == "run" else "checking", case)


def task_of(record: Verdict | Timings | Profile, manifest: Manifest) -> str:
    if isinstance(record, Profile):
        return case_task("profiling", record.case)
    if isinstance(record, Timings):
        return case_task("timing", record.case)
    return (
        verdict_task(record.case, manifest) if record.case else subject_task(record.metric, record.contender)
    )


def count_records(records: Records, manifest: Manifest) -> Counter[str]:
    return Counter(task_of(record, manifest) for record in records)


def entry(task: str, records: int) -> str:
    """Write a task's line of the journal."""
    return json.dumps({"task": task, "records": records})


def parse(journal: bytes) -> dict[str, int]:
    """Return each task's number of records. A damaged line names no task."""
    tasks: dict[str, int] = {}
    for line in journal.splitlines():
        with suppress(ValueError):
            match json.loads(line):
                case {"task": str(task), "records": int(records)}:
                    tasks[task] = records
    return tasks
