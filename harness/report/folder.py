"""Replace the files of the previous report with those of a new one, and touch nothing else."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from ..errors import UsageError, file_error


class ReportFolder:
    """A report's folder, in which `contents.txt` lists the files that the report owns."""

    _USUAL, _CONTENTS = "report", "contents.txt"
    _HEADER = "# The files of this report. `metricbench report` replaces these, and no others."

    def __init__(self, out: Path | None, run: Path) -> None:
        self.path = out or run / self._USUAL
        self._belongs_to_run = self.path.resolve() == run.resolve() / self._USUAL
        if out is None and not self._belongs_to_run:
            problem = "is a link that leaves the run's folder"
            raise UsageError(f"{self.path}: {problem}. Choose a folder with --out.")
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.path}: is a file. Give a folder as --out.")

    def files(self) -> list[str]:
        return sorted(self._listed() or ())

    def replace(self, files: Mapping[str, bytes]) -> None:
        self._store(files, keep=False)

    def add(self, files: Mapping[str, bytes]) -> None:
        """Write these files, and keep the earlier ones."""
        self._store(files, keep=True)

    def _store(self, files: Mapping[str, bytes], *, keep: bool) -> None:
        try:
            earlier = self._listed()
            self._check(files, earlier or set())
            if earlier is None:
                self._check([self._CONTENTS], set())
            # List the files before writing them, so that a redraw clears up after one that was cut off.
            listed = {*(earlier or ()), *files}
            self._list(listed)
            for name, content in files.items():
                self._write(name, content)
            if not keep:
                for name in listed - files.keys():
                    self._remove(name)
                self._list(files)
        except OSError as error:
            raise file_error(
                self.path, "cannot be written", error, "Choose another folder with --out."
            ) from None

    def _listed(self) -> set[str] | None:
        """Read the names of the previous report's files. Return None if there was no report."""
        with suppress(FileNotFoundError, ValueError):
            header, *names = (self.path / self._CONTENTS).read_text("utf-8").splitlines()
            if header == self._HEADER:
                return set(filter(self._inside, names))
        return None

    def _check(self, names: Collection[str], ours: Collection[str]) -> None:
        for name in names:
            file = self.path / name
            if not self._inside(name):
                raise UsageError(f"{file.parent}: is a link that leaves the report's folder. Remove it.")
            if os.path.lexists(file) and name not in ours and not self._belongs_to_run:
                raise UsageError(f"{file}: exists, and no report wrote it. Choose another folder with --out.")

    def _inside(self, name: str) -> bool:
        """Return whether `name` is in the folder. It may itself be a link, since that is never followed."""
        file = self.path / name
        return file.name != ".." and file.parent.resolve().is_relative_to(self.path.resolve())

    def _list(self, names: Collection[str]) -> None:
        self._write(self._CONTENTS, "".join(f"{line}\n" for line in (self._HEADER, *sorted(names))).encode())

    def _write(self, name: str, content: bytes) -> None:
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{file.name}.{os.getpid()}.draft")
        try:
            with draft.open("xb") as stream:
                stream.write(content)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)

    def _remove(self, name: str) -> None:
        file = self.path / name
        if not file.is_dir():
            file.unlink(missing_ok=True)


class ItemFolder(ReportFolder):
    """A folder of single figures and tables. It has a list of its own, so that a redraw leaves them alone."""

    _USUAL, _CONTENTS = "items", ".metricbench-items"
    _HEADER = "# `metricbench report --figure` and `--table` wrote these files, and overwrite no others."
