"""`make calibrate`: how often the gate and `run`'s intervals are wrong on this machine.

Every trial goes through the code and the default config of the real commands. They share one process, and so
one fork server, which saves importing torch for each.
"""

import math
import statistics
import sys
import tempfile
import time
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from .. import config, study, timing
from ..analysis.estimates import Mean
from ..analysis.judgement import Check, Judgement
from ..analysis.ranking import rank
from ..analysis.series import PHASES, collect, log_ratios
from ..report import units
from ..store import Run
from .live import run_check
from .wording import Result

_PLUGIN = """
from time import perf_counter

import metricbench as mb


class SquaredError:
    def __init__(self, ctx):
        self.metric = mb.create("mse", "cpu-tensor", device=ctx.device)
        self.reset, self.compute = self.metric.reset, self.metric.compute

    def update(self, preds, target):
        start = perf_counter()
        self.metric.update(preds, target)
        end = start + (perf_counter() - start) * {factor}
        while perf_counter() < end:
            pass


for name in ("mine", "twin"):
    mb.implementation("mse", name=name)(SquaredError)
"""


class Part(StrEnum):
    IDENTICAL = "identical"
    PLANTED = "planted"
    INTERVALS = "intervals"


def main(
    part: Annotated[list[Part] | None, typer.Option(help="Run only this part; repeatable.")] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="Of each part. Default: 40, 20 and 40.")] = None,
    slowdown: Annotated[float, typer.Option(min=0.01, help="What is planted, as a share.")] = 0.1,
) -> None:
    """Measure false alarms, catches and coverage. Exits with 1 if a target is missed."""
    with tempfile.TemporaryDirectory(prefix="metricbench-calibration-") as scratch:
        folder = Path(scratch)
        parts = {
            Part.IDENTICAL: lambda: _identical(folder / "identical", trials or 40),
            Part.PLANTED: lambda: _planted(folder / "planted", trials or 20, slowdown),
            Part.INTERVALS: lambda: _intervals(folder / "intervals", trials or 40),
        }
        found = [parts[each]() for each in dict.fromkeys(part or Part)]
    _say("")
    for met, sentence in found:
        _say(f"{'met' if met else 'MISSED':7}{sentence}")
    sys.exit(0 if all(met for met, _ in found) else 1)


def _identical(folder: Path, trials: int) -> tuple[bool, str]:
    results, seconds = _checks(folder, trials, 0.0)
    alarms = sum(not result.judgement.ok for result in results)
    unsettled = sum(bool(result.judgement.tally["inconclusive"]) for result in results)
    return alarms <= trials // 40, (
        f"Identical code: {alarms} false alarms in {trials} checks (target: at most 1 in 40); "
        f"{unsettled} left a timing inconclusive. {seconds}"
    )


def _planted(folder: Path, trials: int, slowdown: float) -> tuple[bool, str]:
    results, seconds = _checks(folder, trials, slowdown)
    caught = [[check.outcome == "slower" for check in _updates(result.judgement)] for result in results]
    size = Mean.of([ratio for result in results for ratio in _first_launches(result)]).estimate().exp()
    return sum(map(any, caught)) >= math.ceil(0.9 * trials), (
        f"Planted {slowdown:.0%}, measured as {units.ratio(size.value, *size.interval or ())}: caught in "
        f"{sum(map(any, caught))} of {trials} checks (target: 18 of 20), and in {sum(map(sum, caught))} of "
        f"their {sum(map(len, caught))} cases. {seconds}"
    )


def _intervals(folder: Path, trials: int) -> tuple[bool, str]:
    overrides = config.Overrides(plugins=[_write(folder, 0.0)], impls=["mine", "twin"])
    setup = study.set_up(config.read(None, overrides))
    covered: Counter[str] = Counter()
    for trial in range(trials):
        case = setup.plan.cases[trial % len(setup.plan.cases)].model_copy(update={"seed": trial})
        records = timing.time_cases(setup.launcher, [case], lambda text: None)
        (ranking,) = rank(Run(folder, setup.manifest.model_copy(update={"cases": [case]}), records))
        twin = ranking.entry("twin")
        speedups = {phase: one.speedup for phase, one in twin.phases.items() if one.speedup} if twin else {}
        hits = [
            phase
            for phase, one in speedups.items()
            if one.interval and one.interval[0] <= 1 <= one.interval[1]
        ]
        covered.update([*hits, *["all"] * (len(hits) == len(PHASES))])
        shown = (f"{phase} {units.ratio(one.value, *one.interval or ())}" for phase, one in speedups.items())
        _say(f"intervals {trial + 1}/{trials}: {case.id}: {', '.join(shown)}")
    return covered["all"] >= math.ceil(0.9 * trials), (
        f"Identical implementations: the intervals of all phases covered 1.0 in {covered['all']} of {trials} "
        f"trials (target: 36 of 40); {', '.join(f'{phase} in {covered[phase]}' for phase in PHASES)}."
    )


def _checks(folder: Path, trials: int, slowdown: float) -> tuple[list[Result], str]:
    base, plugin = _write(folder / "base", 0.0).parent, _write(folder / "work", slowdown)
    request = config.read(None, config.Overrides(plugins=[plugin], impls=["mine"]))
    results, seconds = [], []
    for trial in range(trials):
        start, out = time.monotonic(), folder / str(trial)
        quiet = Console(quiet=True)
        result = run_check(request, base=str(base), base_python=None, strict=False, out=out, progress=quiet)
        results.append(result)
        seconds.append(time.monotonic() - start)
        timings = ((check.outcome, check.timing) for check in result.judgement.checks if check.timing)
        shown = (
            f"{one.phase} {outcome} {one.ratio.value:.3f} (n={one.launches})" for outcome, one in timings
        )
        verdict = "passed" if result.judgement.ok else "failed"
        _say(f"{folder.name} {trial + 1}/{trials}: {verdict} in {seconds[-1]:.1f} s: {', '.join(shown)}")
        for check in result.judgement.failures:
            if not check.timing:
                _say(f"  {check.outcome}: {check.where}: {check.detail}")
    return results, f"A check took {statistics.median(seconds):.1f} s (median), at most {max(seconds):.1f} s."


def _updates(judgement: Judgement) -> list[Check]:
    return [check for check in judgement.checks if check.timing and check.timing.phase == "update"]


def _first_launches(result: Result) -> list[float]:
    """Those that every check makes. Whether more follow depends on these, which would bias the estimate."""
    base, new = (collect(run.records.timings) for run in (result.base, result.new))
    return [
        ratio
        for key in base.keys() & new.keys()
        for ratio in log_ratios(new[key].phases["update"], base[key].phases["update"])[
            : result.new.cases[key[0]].launches
        ]
    ]


def _write(folder: Path, slowdown: float) -> Path:
    folder.mkdir(parents=True)
    plugin = folder / "calibrated.py"
    plugin.write_text(_PLUGIN.format(factor=1 + slowdown))
    return plugin


def _say(text: str) -> None:
    print(text, flush=True)


if __name__ == "__main__":
    typer.run(main)
