"""`make history-check`: runs `metricbench history` on a repository of 40 commits whose steps are known.

The times are real, and the config is the default one. It exits with 1 unless exactly the right commits are
named, the checkout is as it was, and the command took under ten minutes.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo, run

_COMMITS = 40
_TARGET_SECONDS = 600
_SLOWER, _UNIMPORTABLE, _FASTER, _BROKEN = 9, 16, 24, 35
_HARMLESS = (3, 6, 13, _UNIMPORTABLE + 1, 20, 29, 32)
"""These change the module that is used, and nothing that it does. All further commits change only notes."""

_PLUGIN = """
from time import perf_counter

import errors

import metricbench as mb


@mb.implementation("mse", name="mine")
class Mine(mb.StatefulMetric):
    def __init__(self, ctx):
        super().__init__(ctx, {"errors": mb.State(0.0), "rows": mb.State(0)})

    def update(self, preds, target):
        start = perf_counter()
        self.add(errors=errors.total(preds, target), rows=preds.numel())
        end = start + (perf_counter() - start) * errors.COST
        while perf_counter() < end:
            pass

    def finish(self, state):
        return state["errors"] / state["rows"]
"""
_MODULE = """# Revision {number}.
COST = {cost}


def total(preds, target){colon}
    return (preds.double() - target.double()).{power}().sum()
"""


def make_repository(root: Path) -> list[str]:
    """Make the start and 40 commits after it, and return their ids."""
    _git(root, "init", "--quiet")
    (root / "mine.py").write_text(_PLUGIN)
    for number in range(_COMMITS + 1):
        if number in (0, _SLOWER, _UNIMPORTABLE, _FASTER, _BROKEN, *_HARMLESS):
            module = _MODULE.format(
                number=number,
                cost=1.5 if number < _SLOWER else 1.8 if number < _FASTER else 1.4,
                colon="" if number == _UNIMPORTABLE else ":",
                power="square" if number < _BROKEN else "abs",
            )
            (root / "errors.py").write_text(module)
        (root / "notes.md").write_text(f"Note {number}.\n")
        _git(root, "add", "--all")
        _git(root, "commit", "--quiet", "--message", f"Change {number}")
    return _git(root, "rev-list", "--reverse", "HEAD").split()


def main(
    flags: Annotated[list[str] | None, Argument(help="Further flags for the command, after --.")] = None,
    out: Annotated[Path | None, Option(help="A folder in which to keep the history.")] = None,
) -> None:
    """Check that `metricbench history` names the right commits of a made-up repository, and in time."""
    with tempfile.TemporaryDirectory(prefix="metricbench-history-") as scratch:
        root, out = Path(scratch, "project"), (out or Path(scratch, "history")).resolve()
        root.mkdir()
        ids = make_repository(root)
        words = [
            "history",
            f"HEAD~{_COMMITS}..HEAD",
            "--plugin",
            "mine.py",
            "--impl",
            "mine",
            "--out",
            str(out),
        ]
        start = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-m", "metricbench", *words, *(flags or [])], cwd=root, check=False
        )
        seconds, changes = time.monotonic() - start, _git(root, "status", "--porcelain", "--ignored")
        if done.returncode not in (0, 1):
            sys.exit(f"metricbench history ended with {done.returncode}.")
        history = json.loads((out / "history.json").read_text())
    steps = [(step["outcome"], *map(ids.index, step["suspects"])) for step in history["steps"]]
    planted = [("slower", _SLOWER), ("faster", _FASTER), ("broken", _BROKEN)]
    unusable = [ids.index(one["commit"]) for one in history["commits"] if one["state"] == "unusable"]
    targets = [
        (steps == planted, f"The steps are {steps} (planted: {planted})."),
        (not history["drifts"], f"{len(history['drifts'])} drifts were reported (planted: none)."),
        (unusable == [_UNIMPORTABLE], f"Commits {unusable} were stepped over (planted: {_UNIMPORTABLE})."),
        (done.returncode == 1, f"It exited with {done.returncode}, for a last commit that is wrong."),
        (not changes, f"The checkout has {len(changes.splitlines())} new or changed files."),
        (seconds < _TARGET_SECONDS, f"It took {seconds:.0f} s (target: under {_TARGET_SECONDS} s)."),
    ]
    for met, sentence in targets:
        echo(f"{'met' if met else 'MISSED':7}{sentence}")
    sys.exit(0 if all(met for met, _ in targets) else 1)


def _git(root: Path, *words: str) -> str:
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    return subprocess.run(
        ["git", *identity, *words], cwd=root, check=True, capture_output=True, text=True
    ).stdout


if __name__ == "__main__":
    run(main)
