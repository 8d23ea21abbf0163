"""Write a run so that its finished records stay readable if it is cut off."""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from itertools import starmap
from pathlib import Path
from typing import Self

from ..errors import UsageError, file_error
from ..text import printable
from . import journal
from .manifest import FORMAT_VERSION, Manifest, State
from .record import Record
from .records import JOURNAL, MANIFEST, PROFILES, SAMPLES, VERDICTS, Records
from .run import read_run
from .verdict import Verdict


class RunWriter(AbstractContextManager["RunWriter"]):
    """Appends to a run's folder, and locks out other writers until it is closed."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.verdicts: list[Verdict] = []
        """The verdicts appended through this writer, including their fields that are not stored."""
        self._tasks: dict[str, int] = {}
        self._keys: dict[str, set[object]] = defaultdict(set)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._journal = (folder / JOURNAL).open("a+b", buffering=0)
        except OSError as error:
            raise _unwritable(folder, error) from None
        # Importing filelock installs an audit hook, which must not slow the ranks that import this module.
        from filelock import lock_descriptor

        # Some cluster file systems have no locks. There, the check for run.json still protects the folder.
        with suppress(OSError):
            if not lock_descriptor(self._journal.fileno(), blocking=False):
                self.close()
                raise UsageError(f"{folder}: another run is writing there. Choose another --out.")

    @classmethod
    def create(cls, folder: Path, manifest: Manifest) -> Self:
        check_free(folder)
        writer = cls(folder, manifest)
        try:
            check_free(folder)  # Check again under the lock: a run that began with this one may have ended.
            writer._save()
            for name in (VERDICTS, SAMPLES, PROFILES):
                (folder / name).touch()
        except BaseException as error:
            writer.close()
            if isinstance(error, OSError):
                raise _unwritable(folder, error) from None
            raise
        return writer

    @classmethod
    def reopen(cls, folder: Path, manifest: Manifest) -> Self:
        """Open a run to go on with it. What is left of a task that is not whole is removed."""
        writer = cls(folder, manifest)
        try:
            writer._keep_whole_tasks()
        except BaseException:
            writer.close()
            raise
        return writer

    def done(self) -> set[str]:
        """Return the names of the tasks whose records are all stored."""
        return set(self._tasks)

    def append(self, records: Records, tasks: Iterable[str] = ()) -> None:
        """Store files, records and then their tasks, so that nothing refers to what is absent.

        The records' own tasks count as finished. `tasks` adds those that have ended without a record.
        """
        for name, content in records.files.items():
            file = self.folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(_harmless(content) if file.suffix == ".log" else content)
        for name, kept in records.by_file().items():
            _append(self.folder / name, map(_line, kept))
        self.verdicts += records.verdicts
        for record in records:
            self._keys[journal.task_of(record, self.manifest)].add((type(record), record.key))
        finished = dict.fromkeys([*tasks, *(journal.task_of(record, self.manifest) for record in records)])
        counts = {task: len(self._keys[task]) for task in finished}
        _append(self.folder / JOURNAL, starmap(journal.entry, counts.items()))
        self._tasks |= counts

    def finish(self, state: State, notes: Iterable[str] = ()) -> None:
        notes = list(dict.fromkeys([*self.manifest.notes, *notes]))
        self._save(state=state, ended=datetime.now(UTC), notes=notes, tasks=dict(self._tasks))

    def close(self) -> None:
        self._journal.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keep_whole_tasks(self) -> None:
        run = read_run(self.folder)
        whole = dict(run.tasks.whole)
        for case in run.cases:
            if journal.verdict_task(case, run.manifest) not in whole:  # Other contenders may pass this time.
                whole.pop(journal.case_task("profiling", case), None)
        self._tasks.update(whole)
        self._save(format_version=FORMAT_VERSION, state="running", ended=None, tasks=whole)
        # The manifest now lists the whole tasks. The journal's older counts would be wrong for the others.
        self._journal.truncate(0)
        for name, stored in run.records.by_file().items():
            lines = (_line(one) for one in stored if journal.task_of(one, run.manifest) in whole)
            replace_file(self.folder / name, "".join(f"{line}\n" for line in lines))

    def _save(self, **changes: object) -> None:
        self.manifest = self.manifest.model_copy(update=changes)
        content = self.manifest.as_stored().model_dump(mode="json")
        replace_file(self.folder / MANIFEST, json.dumps(content, indent=1) + "\n")


def check_free(folder: Path) -> None:
    """Raise UsageError if a new run in `folder` could overwrite something."""
    if (folder / MANIFEST).exists():
        raise UsageError(f"{folder}: already holds a run. Choose another --out, or go on with --resume.")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder}: is a file. Give a folder as --out.")
    for name in (VERDICTS, SAMPLES, PROFILES, "report", "traces", "logs", "reproducers"):
        if (folder / name).exists():
            problem = f"already holds {name}, which a run would write"
            raise UsageError(f"{folder}: {problem}. Choose another --out.")


def _line(record: Record) -> str:
    content = json.loads(record.as_stored().model_dump_json(exclude_defaults=True))
    return json.dumps(content, separators=(",", ":"))


def _append(file: Path, lines: Iterable[str]) -> None:
    if text := "".join(f"{line}\n" for line in lines):
        with file.open("a") as stream:
            stream.write(text)


def replace_file(file: Path, text: str) -> None:
    """Give a file this content, or leave it as it is if that cannot be written."""
    with suppress(FileNotFoundError):
        if file.read_bytes() == text.encode():
            return
    draft = file.with_name(f"{file.name}.draft")
    try:
        draft.write_text(text)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _harmless(log: bytes) -> bytes:
    """Escape what would steer the terminal of someone who prints the log."""
    return printable(log.decode(errors="backslashreplace"), lines=True).encode()


def _unwritable(folder: Path, error: OSError) -> Exception:
    return file_error(folder, "cannot be written", error, "Choose another --out.")
