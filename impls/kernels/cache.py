"""Keeps compiled kernels on disk, under a hash of everything that went into them."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

SOURCES = Path(__file__).parent


class BuildError(RuntimeError):
    """A kernel did not compile, or could be neither stored nor loaded."""


def read_sources(*folders: str) -> dict[str, str]:
    """Return the text of the files in these folders and in common/, by their paths below SOURCES."""
    files = (path for folder in ("common", *folders) for path in sorted((SOURCES / folder).iterdir()))
    return {
        f"{path.parent.name}/{path.name}": path.read_text(encoding="utf-8")
        for path in files
        if path.suffix in (".h", ".cpp", ".cuh", ".cu")
    }


def cached(
    name: str, ingredients: Iterable[object], build: Callable[[Path], object], load: Callable[[Path], T]
) -> T:
    """Load the file that `build` writes, building it only once for the same ingredients.

    `load` raises OSError for a file that it cannot use.
    """
    digest = hashlib.sha256(repr(list(ingredients)).encode()).hexdigest()[:24]
    failures = []
    for find_folder in (_home_folder, _temporary_folder):
        try:
            return _load_or_build(find_folder() / f"{digest}-{name}", build, load)
        except OSError as failure:
            failures.append(str(failure))
    raise BuildError(
        f"cannot store and load the compiled kernels ({name}): {'; '.join(failures)}. "
        "Set XDG_CACHE_HOME to a folder that you can write to and run programs from."
    )


def _load_or_build(path: Path, build: Callable[[Path], object], load: Callable[[Path], T]) -> T:
    with suppress(OSError):
        return load(path)
    from filelock import FileLock  # It is slow to import, and only a build needs it.

    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        # Some network file systems have no locks, or leave a dead process's lock file in place. Ranks then
        # build side by side, which the rename makes safe.
        with suppress(OSError, NotImplementedError):
            held.enter_context(FileLock(path.with_suffix(".lock"), timeout=30))
        with suppress(OSError):
            return load(path)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            build(draft)
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.replace(path)
    return load(path)


def _home_folder() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not root.is_absolute():
        try:
            root = Path.home() / ".cache"
        except RuntimeError as error:
            raise OSError("this user has no home folder") from error
    return root / "metricbench" / "kernels"


def _temporary_folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"metricbench-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    # Code is loaded from here, and anybody could have made a folder of this name.
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(f"{folder} is not private to this user")
    return folder
