"""Keeps a history's folder: `history.json`, and below `checks/` each comparison with its two runs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ...errors import UsageError, file_error
from ...store.history import HISTORY, CommitHistory, Comparison, load_history, read, save
from ...study import folders
from .. import outputs
from .evidence import Pair

_CHECKS, _COMPARISON = "checks", "comparison.json"


def check_free(out: Path) -> None:
    if (out / HISTORY).exists():
        raise UsageError(
            f"{out}: already holds a history. Add --resume to continue it, or choose another --out."
        )
    outputs.check_free(out, _CHECKS, "report")


def to_resume(out: Path | None) -> tuple[Path, CommitHistory]:
    """Open the history in `out`, or else the latest one."""
    stored = sorted(folders.RESULTS.glob(f"*-history/{HISTORY}"))
    if out is None and not stored:
        raise UsageError(
            f"--resume: {folders.RESULTS}/ holds no history. Name the history's folder with --out."
        )
    out = out or stored[-1].parent
    if not (out / HISTORY).is_file():
        raise UsageError(f"{out}: holds no history to resume ({HISTORY} is missing). Leave out --resume.")
    return out, load_history(out)


@contextmanager
def locked(out: Path) -> Iterator[None]:
    try:
        (out / _CHECKS).mkdir(parents=True, exist_ok=True)
        lock = FileLock(out / _CHECKS / "lock").acquire(blocking=False)
    except Timeout:
        raise UsageError(
            f"{out}: another `metricbench history` is writing there. Wait for it to end, or "
            "choose another --out."
        ) from None
    except OSError as error:
        raise file_error(out, "cannot be written", error, "Choose another --out.") from None
    with lock:
        yield


def stored_comparisons(out: Path, commits: list[str]) -> list[tuple[Pair, Comparison]]:
    """Read the comparisons that were finished. What is damaged, or could not be compared, is made again."""
    numbers, found = {commit: number for number, commit in enumerate(commits)}, []
    for file in (out / _CHECKS).glob(f"*/{_COMPARISON}"):
        with suppress(UsageError):
            found.append(read(file, Comparison))
    return [
        ((numbers[one.base], numbers[one.commit]), one)
        for one in sorted(found, key=lambda one: one.full)
        if not one.problem and one.base in numbers and one.commit in numbers
    ]


def cleared(folder: Path) -> Path:
    """Remove what a comparison that was cut short has left in its folder."""
    if folder.exists():
        shutil.rmtree(folder)
    return folder


def store(out: Path, comparison: Comparison) -> None:
    (out / comparison.name).mkdir(exist_ok=True)
    save(comparison, out / comparison.name / _COMPARISON)
