"""Write a run so that its finished records stay readable if it is cut off."""

import json
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from ..errors import UsageError
from .manifest import Manifest, State
from .record import Record
from .records import JOURNAL, MANIFEST, PROFILES, SAMPLES, VERDICTS, Records
from .verdict import Verdict


class RunWriter(AbstractContextManager["RunWriter"]):
    """Appends to a run's folder, and locks out other writers until it is closed."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.verdicts: list[Verdict] = []
        """The verdicts appended through this writer, including their fields that are not stored."""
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
        writer = cls(folder, manifest.model_copy(update={"state": "running", "ended": None}))
        for name in (VERDICTS, SAMPLES, PROFILES, JOURNAL):
            _drop_unfinished_line(folder / name)
        writer._save()
        return writer

    def done(self) -> set[str]:
        """Return the names of the tasks whose records are all stored."""
        return {json.loads(line) for line in (self.folder / JOURNAL).read_bytes().splitlines()}

    def append(self, records: Records, tasks: Iterable[str] = ()) -> None:
        """Store files, records and then the finished `tasks`, so that nothing refers to what is absent."""
        for name, content in records.files.items():
            file = self.folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        # Verdicts follow samples, so a contender with half its samples has no verdict and is not ranked.
        _append(self.folder / SAMPLES, map(_line, records.timings))
        _append(self.folder / PROFILES, map(_line, records.profiles))
        _append(self.folder / VERDICTS, map(_line, records.verdicts))
        self.verdicts += records.verdicts
        _append(self.folder / JOURNAL, (json.dumps(task) for task in tasks))

    def finish(self, state: State, notes: Iterable[str] = ()) -> None:
        notes = list(dict.fromkeys([*self.manifest.notes, *notes]))
        changes = {"state": state, "ended": datetime.now(UTC), "notes": notes}
        self.manifest = self.manifest.model_copy(update=changes)
        self._save()

    def close(self) -> None:
        self._journal.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _save(self) -> None:
        draft = self.folder / f"{MANIFEST}.draft"
        try:
            draft.write_text(json.dumps(self.manifest.model_dump(mode="json"), indent=1) + "\n")
            draft.replace(self.folder / MANIFEST)
        finally:
            draft.unlink(missing_ok=True)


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
    content = json.loads(record.model_dump_json(exclude_defaults=True))
    return json.dumps(content, separators=(",", ":"))


def _append(file: Path, lines: Iterable[str]) -> None:
    if text := "".join(f"{line}\n" for line in lines):
        with file.open("a") as stream:
            stream.write(text)


def _drop_unfinished_line(file: Path) -> None:
    with suppress(FileNotFoundError):
        os.truncate(file, file.read_bytes().rfind(b"\n") + 1)


def _unwritable(folder: Path, error: OSError) -> UsageError:
    return UsageError(f"{folder}: cannot be written: {error.strerror}. Choose another --out.")
