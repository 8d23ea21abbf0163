"""Runs `metricbench history` from start to end."""

import time
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console
from rich.text import Text

from ...config import Request
from ...errors import UsageError
from ...report import commits as report
from ...report import units
from ...report.terminal import layout
from ...store import Manifest
from ...store.history import HISTORY, CommitHistory, Comparison, comparison_name, save
from ...study import folders
from ...text import printable
from .. import sides
from ..base import checkout
from . import folder, ranges
from .evidence import Evidence, has_changed
from .measuring import CommitChecker
from .search import Purpose, Wanted, next_comparison
from .summary import summarise

_PURPOSES: dict[Purpose, str] = {
    "ends": "checking the end of the range",
    "survey": "sampling the range",
    "bisection": "bisecting",
    "doubt": "comparing two commits directly",
    "retiming": "timing noisy cases again",
    "confirmation": "checking a suspected commit",
    "settling": "checking a suspected commit for longer",
    "drift": "looking for a gradual change",
}
_SILENT_SECONDS = 30.0


def run_history(
    request: Request,
    given: str,
    *,
    strict: bool,
    every_commit: bool,
    out: Path | None,
    resume: bool,
    console: Console,
) -> bool:
    """Search the range, store and show the result, and return whether its end passes against its start."""
    under_test = (request.config.plugins or [sides.SHIPPED_FILE])[0]
    if (root := checkout(ranges.split(given)[0], under_test)) is None:
        raise UsageError(f"{under_test} is in no repository that git can read. Run this in a git checkout.")
    stored = None
    if resume:
        out, stored = folder.to_resume(out)
    elif out is not None:
        folder.check_free(out)
    commits = ranges.read_range(root, given, [one.commit for one in stored.commits] if stored else [])
    progress = _Progress(commits, Console(stderr=True, quiet=console.quiet))
    with ExitStack() as stack:
        checker = CommitChecker(request, commits, stack)
        out = out or folders.new_folder("history")
        if stored:
            folders.require_unchanged(out, stored.setup, checker.setup)
        stack.enter_context(folder.locked(out))
        setup = _setup(checker.setup, given, stored)
        comparisons = folder.stored_comparisons(out, [one.id for one in commits.commits])
        changed_files = [one.changed_files for one in commits.commits]
        history = None
        try:
            while True:
                evidence = Evidence(changed_files, comparisons)
                wanted = next_comparison(evidence, commits.asked, every_commit=every_commit)
                history = summarise(
                    commits, evidence, setup, checker.notes, finished=not wanted, strict=strict
                )
                save(history, out / HISTORY)
                if wanted is None:
                    break
                comparison = _compare(checker, commits, wanted, out, progress)
                comparisons.append(((wanted.base, wanted.commit), comparison))
        except KeyboardInterrupt:
            if history:
                save(history := history.model_copy(update={"state": "interrupted"}), out / HISTORY)
                _conclude(history, out, console)
            raise
        _conclude(history, out, console)
    if history.passed is None:
        raise UsageError(f"{given}: there is no verdict on the range, since {history.caveat}.")
    return history.passed


def _setup(found: Manifest, given: str, stored: CommitHistory | None) -> Manifest:
    started = stored.setup.started if stored else found.started
    command = ["metricbench", "history", given, *found.command[2:]]
    return found.model_copy(update={"command": command, "started": started})


def _compare(
    checker: CommitChecker, commits: ranges.Range, wanted: Wanted, out: Path, progress: "_Progress"
) -> Comparison:
    ids = (commits.commits[number].id for number in wanted[:2])
    name = comparison_name(*ids, full=wanted.full, retiming=bool(wanted.only))
    progress.begin(wanted)
    comparison = checker.compare(wanted, folder.cleared(out / name), progress.go_on)
    folder.store(out, comparison)
    progress.end(comparison)
    return comparison


def _conclude(history: CommitHistory, out: Path, console: Console) -> None:
    report.show(history, console)
    layout.write([Text(printable(f"Results: {out / HISTORY}"))], console)
    layout.write([Text(printable(f"Report:  {report.write(history, out)}"))], console)


class _Progress:
    """Prints a line as each comparison begins and ends, and one now and then while a long one lasts."""

    def __init__(self, commits: ranges.Range, console: Console) -> None:
        self._commits, self._console = commits.commits, console
        self._started = self._printed = time.monotonic()

    def begin(self, wanted: Wanted) -> None:
        base, commit = (self._commits[number].id[:7] for number in wanted[:2])
        place = f"commit {wanted.commit} of {len(self._commits) - 1}"
        self._print(f"{_PURPOSES[wanted.purpose]}: {commit} ({place}) against {base}")

    def go_on(self, text: str) -> None:
        if time.monotonic() - self._printed > _SILENT_SECONDS:
            self._print(f"  {text}")

    def end(self, comparison: Comparison) -> None:
        observations = comparison.observations
        found = dict.fromkeys(one.outcome for one in observations if has_changed(one))
        unclear = any(one.outcome == "inconclusive" for one in observations)
        text = comparison.problem or ", ".join(found) or ("no clear change" if unclear else "same")
        ratios = [one.ratio.value for one in observations if one.ratio and one.what == "update"]
        if ratios:
            extremes = dict.fromkeys(map(units.ratio, (min(ratios), max(ratios))))
            text += f"; update() takes {' to '.join(extremes)} as long"
        self._print(f"  {text}")

    def _print(self, text: str) -> None:
        self._printed = time.monotonic()
        minutes, seconds = divmod(int(self._printed - self._started), 60)
        layout.write([Text(printable(f"{minutes}:{seconds:02} {text}"))], self._console)
