"""Carries out `mb.assert_metric`: verifies one metric, and passes or fails as a test does."""

import atexit
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from ..analysis import allowances
from ..analysis.grouping import group_by
from ..errors import LibraryFaultWarning
from ..libraries import LIBRARIES
from ..report.conclusions import not_compared
from ..report.data import ReportData
from ..report.escape import printable
from ..report.failures import FailureText, failures
from ..report.terminal import layout
from ..report.terminal.shared import failure_in_full
from ..report.units import counted
from ..report.wording import ONE_PROCESS, listed, ranks
from ..store import Run, RunWriter, Verdict, load
from ..verification.scenarios import NAMES, SCENARIOS
from .run import conclude
from .selection import normalised
from .setup import Setup

_UNWRAPPED = 10_000
"""A width at which no line is wrapped, since pytest also puts the message into XML and logs."""
_OUR_FRAME = re.compile(r'^  File "metricbench/(?!impls/).*\n(    .*\n)*', re.MULTILINE)
_CALLER = 3
"""The stack level, seen from `assert_passes`, of the code that has called `mb.assert_metric`."""
_QUICK = [name for name in NAMES if SCENARIOS[name].quick]
_EXCUSED = frozenset(fault.name for one in LIBRARIES for fault in one.faults if not fault.backend)
"""The causes that fail no test. A fault of a back end does, since it makes every value wrong there."""


def assert_passes(setup: Setup, out: Path | None, *, quiet: bool, verbose: bool) -> Run:
    """Verify the plan's one subject, and return the run or raise `AssertionError`.

    Without `out`, the run goes to a temporary folder. That outlasts this process only if the error names it.
    """
    __tracebackhide__ = True
    from .runner import execute  # Imports torch.

    folder = out or Path(tempfile.mkdtemp(prefix="metricbench-run-"))
    has_reproducers = False
    try:
        with RunWriter.create(folder, setup.manifest) as writer:
            status = Console(stderr=True, quiet=quiet or not verbose)
            trouble = execute(replace(setup, allowed_causes=_EXCUSED), writer, status, verbose=verbose)
        console = Console(quiet=quiet or not verbose)
        run = conclude(folder, console, trouble, verbose=verbose) if out or verbose else load(folder)
        has_reproducers = any(one.reproducer and not one.allowed for one in run.records.verdicts)
    finally:
        if not (out or has_reproducers):
            atexit.register(shutil.rmtree, folder, ignore_errors=True)

    summary = list(_summary(run, setup))
    if problems := _problems(run, setup, trouble):
        inherited = [f"Also, but not a failure: {text}" for text in _inherited_faults(run, setup)]
        raise AssertionError("\n\n".join([*problems, *inherited, printable("\n".join(summary), lines=True)]))
    for text in _inherited_faults(run, setup):
        warnings.warn(text, LibraryFaultWarning, stacklevel=_CALLER)
    verdicts = run.records.verdicts
    for text in (*not_compared(verdicts), *allowances.stale(setup.request.config.allow_failures, verdicts)):
        warnings.warn(printable(text), stacklevel=_CALLER)
    console = Console(quiet=quiet)
    for text in (_tally(run), *summary):
        layout.write(layout.paragraph(text, layout.width_of(console), hang=2), console)
    return run


def as_text(failure: FailureText) -> str:
    """Write a failure as a run's summary does, with what its scenario does and the metric's stack."""
    scenario = SCENARIOS.get(failure.scenario or "")
    about = [f"scenario: {scenario.summary}"] if scenario else []
    stack = _OUR_FRAME.sub("", failure.stack).splitlines()
    lines = failure_in_full(failure, [*about, *failure.essentials, *stack], _UNWRAPPED)
    return "\n".join(line.plain for line in lines)


def _problems(run: Run, setup: Setup, trouble: str | None) -> list[str]:
    """Return the paragraphs that say why the test fails. There are none if it passes."""
    name = printable(setup.plan.subjects[0].metric.label)
    if run.manifest.state != "finished":
        return [printable(f"{name} was not verified, since the run stopped early: {trouble}.")]
    if own := [one for one in failures(ReportData(run)) if not one.allowed]:
        return [printable(_tally(run)), *map(as_text, own)]
    if gaps := list(_gaps(run.records.verdicts, setup)):
        return [
            f"{name} showed no fault, but cannot pass, since too little was judged.",
            *map(printable, gaps),
        ]
    return []


def _gaps(verdicts: Sequence[Verdict], setup: Setup) -> Iterator[str]:
    """Say what a pass would promise and the run has not shown."""
    named = {normalised(one) for one in setup.request.config.verify.scenarios or ()}
    needed = [one for one in setup.plan.scenarios if one in named or SCENARIOS[one].ordinary_rows]
    skipped = [one for one in verdicts if one.status == "skipped" and one.scenario in needed]
    yield from _skips(skipped)
    played = {one.scenario for one in verdicts}
    if absent := [one for one in needed if one in named and one not in played]:
        yield f"Not played: {listed(absent)}. That does not apply to this metric, or at these world sizes."
    for size, some in group_by(verdicts, lambda one: one.world_size).items():
        if not any(one.status == "pass" or one in skipped for one in some):
            yield f"No scenario passed at {ranks([size])}. Add one that the metric should pass, such as even."
    if not verdicts and not absent:
        yield "No scenario applies to this metric at these world sizes."


def _tally(run: Run) -> str:
    ran = [one for one in run.records.verdicts if one.status != "skipped"]
    failed = [one for one in ran if one.failed and not one.allowed]
    name, checks = ran[0].metric, counted(len(ran), "check")
    if failed:
        return f"{name} failed {len(failed)} of {checks}. A check is one scenario at one world size."
    sentences = [f"{name} passed {sum(one.status == 'pass' for one in ran)} of {checks}."]
    if inherited := [one for one in ran if one.inherited]:
        bases = listed(str(one.inherited) for one in inherited)
        sentences.append(f"In {listed(one.scenario for one in inherited)} it has a fault of {bases}.")
    if allowed := [one.scenario for one in ran if one.failed and not one.inherited]:
        sentences.append(f"It failed {listed(allowed)}, which allow_failures accepts.")
    return " ".join(sentences)


def _summary(run: Run, setup: Setup) -> Iterator[str]:
    """Say what was played and what was not, and how to get more."""
    verdicts, plan = run.records.verdicts, setup.plan
    if played := [one for one in verdicts if one.status != "skipped"]:
        which = "the quick scenarios" if plan.scenarios == _QUICK else "the scenarios"
        sizes = ranks(one.world_size for one in played)
        yield f"Played {which} at {sizes}: {listed(one.scenario for one in played)}."
        yield from _skips([one for one in verdicts if one.status == "skipped"])
    if any(one.oracle == "one-process" for one in played):
        yield ONE_PROCESS
    more = ['scenarios="all"'] if len(plan.scenarios) < len(NAMES) else []
    more += ["world_sizes=[1, 2, 3]"] if max(plan.world_sizes) < 3 else []
    if more:
        yield f"To check more, pass {listed(more)}."


def _skips(skipped: Sequence[Verdict]) -> Iterator[str]:
    for reason, alike in group_by(skipped, lambda one: one.reason.removeprefix("not tried: ")).items():
        yield f"Skipped {listed(one.scenario for one in alike)}: {reason.rstrip('.')}."


def _inherited_faults(run: Run, setup: Setup) -> Iterator[str]:
    """Describe each fault of a library that `allow_failures` does not list, with its remedy."""
    patterns = setup.request.config.allow_failures
    excused = (one for one in run.records.verdicts if one.cause in _EXCUSED)
    unlisted = (one for one in excused if not allowances.is_allowed(patterns, one))
    for cause, (first, *others) in group_by(unlisted, lambda one: one.cause).items():
        verb = {"wrong": "is wrong", "hang": "hangs", "crash": "crashes"}.get(first.status, "raises an error")
        also = listed(one.scenario for one in others if one.scenario != first.scenario)
        sentences = [
            f"{first.metric} {verb} in the scenario {first.scenario}.",
            f"({SCENARIOS[first.scenario].summary})",
            f"The fault is not in your code: {cause}, so a minimal subclass of {first.inherited} fails too.",
            f"That also makes it fail {also}." if also else "",
            f"To avoid it, {first.remedy}.",
        ]
        yield printable(" ".join(filter(None, sentences)))
