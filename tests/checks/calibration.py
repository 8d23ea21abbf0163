"""`make calibrate`: measures how often the gate and `run`'s confidence intervals are wrong on this machine.

Every trial uses the code and the default config of the real commands. Most share this process and its fork
server, which saves importing torch each time. Some run the whole command, to show how long a user waits.
"""

import math
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option, echo, run

from metricbench import config, study, timing
from metricbench.analysis.estimates import Mean
from metricbench.analysis.ranking import rank
from metricbench.analysis.series import PHASES, collect, log_ratios
from metricbench.config.schema import Profiling, Verify
from metricbench.gate.live import run_check
from metricbench.gate.result import GateResult
from metricbench.gate.rules import compare_live
from metricbench.report import units
from metricbench.store import Run, load

_PLUGIN = """
from time import perf_counter

import metricbench as mb


class SquaredError:
    def __init__(self, ctx):
        self.metric = mb.create("mse", "cpu-tensor", device=ctx.device)
        self.reset, self.compute = self.metric.reset, self.metric.compute
        self.calls, self.seconds = 0, 0.0

    def update(self, preds, target):
        start = perf_counter()
        self.metric.update(preds, target)
        end = perf_counter()
        self.calls += 1
        self.seconds += end - start
        if self.calls == {every}:
            end += {slowdown} * self.seconds
            self.calls, self.seconds = 0, 0.0
        while perf_counter() < end:
            pass


for name in ("mine", "twin"):
    mb.implementation("mse", name=name)(SquaredError)
"""

_WHOLE_COMMAND_EVERY = 8
_TARGET_SECONDS = 45
_PERIOD = 200
"""The periodic plant puts the whole slowdown on one update in this many."""

TargetResult = tuple[bool, str]
"""Whether a target was met, and a sentence with the figures."""


class Part(StrEnum):
    IDENTICAL = "identical"
    PLANTED = "planted"
    PERIODIC = "periodic"
    INTERVALS = "intervals"


_TRIALS = {Part.IDENTICAL: 40, Part.PLANTED: 20, Part.PERIODIC: 20, Part.INTERVALS: 40}


@dataclass(frozen=True)
class Trial:
    result: GateResult
    first_launches: list[float]
    """The log ratios of `update`. Later launches depend on these, so they would bias the sample."""
    seconds: float
    whole_command: bool


class GateExperiment:
    """Runs `check` on a plug-in that is slower than its base by the fraction `slowdown`, which may be 0.

    The added time falls on one update in `every`.
    """

    def __init__(self, folder: Path, slowdown: float, workloads: list[str], every: int = 1) -> None:
        self.trials: list[Trial] = []
        self._slowdown = slowdown
        self._every = every
        self._base = _write(folder / "base", 0.0, every).parent
        self._plugin = _write(folder / "work", slowdown, every)
        self._request = _request(self._plugin, ["mine"], workloads)
        if slowdown:  # Only timing can catch a slowdown, and the other stages would add minutes.
            times_only = {"verify": Verify(scenarios=[]), "profile": Profiling(enabled=False)}
            self._request = self._request.with_config(**times_only)

    def run(self, trial: int) -> str:
        out, whole = self._base.parent / str(trial), not self._slowdown and trial % _WHOLE_COMMAND_EVERY == 0
        start = time.monotonic()
        if whole:
            self._command(out)
        else:
            folder, quiet = str(self._base), Console(quiet=True)
            run_check(self._request, base=folder, base_python=None, strict=False, out=out, progress=quiet)
        seconds = time.monotonic() - start
        base, new = load(out / "base"), load(out / "new")
        result = compare_live(base, new, strict=False)
        self.trials.append(Trial(result, _first_launches(base, new), seconds, whole))
        shown = [
            f"{check.what} {check.outcome} {check.timing.ratio.value:.3f} (n={check.timing.launches})"
            if check.timing
            else f"{check.outcome} at {check.where}: {check.detail}"
            for check in result.checks
            if check.timing or check.outcome != "same"
        ]
        took = f"{seconds:.1f} s with start-up" if whole else f"{seconds:.1f} s"
        return f"{'passed' if result.ok else 'failed'} in {took}: {', '.join([*shown, *result.problems])}"

    def targets(self) -> list[TargetResult]:
        if not self.trials:
            return []
        return [self._catches()] if self._slowdown else [self._false_alarms(), self._time()]

    def _command(self, out: Path) -> None:
        words = ["check", "--plugin", self._plugin, "--impl", "mine", "--base", self._base, "--out", out]
        command = [sys.executable, "-m", "metricbench", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if not (out / "gate.json").exists():
            raise RuntimeError(f"metricbench check ended with {done.returncode}: {done.stderr}")

    def _false_alarms(self) -> TargetResult:
        alarms = sum(not trial.result.ok for trial in self.trials)
        inconclusive = sum(bool(trial.result.tally["inconclusive"]) for trial in self.trials)
        return alarms <= len(self.trials) // 40, (
            f"Identical code: {alarms} false alarms in {len(self.trials)} checks (target: at most 1 in 40); "
            f"{inconclusive} left something inconclusive."
        )

    def _catches(self) -> TargetResult:
        caught = sum(
            any(check.outcome == "slower" and check.what == "update" for check in trial.result.checks)
            for trial in self.trials
        )
        launches = [ratio for trial in self.trials for ratio in trial.first_launches]
        size = Mean.of(launches or [math.nan]).estimate().exp()
        where = f" on one update in {self._every}" if self._every > 1 else ""
        return caught >= 0.9 * len(self.trials), (
            f"Planted {self._slowdown:.0%}{where}, "
            f"measured as {units.ratio(size.value, *size.interval or ())}: "
            f"caught in {caught} of {len(self.trials)} checks (target: 18 of 20)."
        )

    def _time(self) -> TargetResult:
        whole = [trial.seconds for trial in self.trials if trial.whole_command]
        shared = [trial.seconds for trial in self.trials if not trial.whole_command]
        rest = f" Without start-up: {_spread(shared)}." if shared else ""
        return statistics.median(whole) < _TARGET_SECONDS, (
            f"One check of identical code, with start-up: {_spread(whole)} "
            f"(target: under {_TARGET_SECONDS} s as a rule).{rest}"
        )


class CoverageExperiment:
    """Times one implementation under two names, and counts how often `run`'s intervals contain 1.0."""

    def __init__(self, folder: Path, workloads: list[str]) -> None:
        self._setup = study.set_up(_request(_write(folder, 0.0), ["mine", "twin"], workloads))
        self._counts: Counter[str] = Counter()

    def run(self, trial: int) -> str:
        setup, cases = self._setup, self._setup.plan.cases
        case = cases[trial % len(cases)].model_copy(update={"seed": trial})
        records = timing.time_cases(setup.launcher, [case], lambda text: None)
        (ranking,) = rank(Run(Path(), setup.manifest.model_copy(update={"cases": [case]}), records))
        twin = ranking.entry("twin")
        speedups = {phase: one.speedup for phase, one in twin.phases.items() if one.speedup} if twin else {}
        hits = [p for p, one in speedups.items() if one.interval and one.interval[0] <= 1 <= one.interval[1]]
        outcome = "covered" if len(hits) == len(PHASES) else "missed"
        self._counts.update([*hits, outcome])
        shown = (f"{phase} {units.ratio(one.value, *one.interval or ())}" for phase, one in speedups.items())
        return f"{outcome}: {case.id}: {', '.join(shown)}"

    def targets(self) -> list[TargetResult]:
        covered, trials = self._counts["covered"], self._counts["covered"] + self._counts["missed"]
        sentence = (
            f"Identical implementations: the intervals of all phases covered 1.0 in {covered} of "
            f"{trials} trials (target: 36 of 40); {', '.join(f'{p} in {self._counts[p]}' for p in PHASES)}."
        )
        return [(covered >= 0.9 * trials, sentence)] if trials else []


def main(
    part: Annotated[list[Part] | None, Option(help="Run only this part; repeatable.")] = None,
    trials: Annotated[int | None, Option(min=1, help="Trials per part. Default: 40, 20, 20 and 40.")] = None,
    slowdown: Annotated[float, Option(min=0.01, help="The slowdown to plant, as a fraction.")] = 0.1,
    workload: Annotated[list[str] | None, Option(help="Whole commands ignore this; repeatable.")] = None,
    minutes: Annotated[float, Option(min=0, help="Start no trial after this long.")] = math.inf,
) -> None:
    """Measure false alarms, catches and coverage. Exits with 1 if a target is missed or time runs out."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    counts = {each: trials or _TRIALS[each] for each in part or Part}
    # Interleave the parts, so that all see the same changes in load and an early end leaves some of each.
    schedule = sorted((trial / counts[each], each, trial) for each in counts for trial in range(counts[each]))
    start, done = time.monotonic(), 0
    with tempfile.TemporaryDirectory(prefix="metricbench-calibration-") as scratch:
        experiments: dict[Part, GateExperiment | CoverageExperiment] = {}
        for each in counts:
            folder, planted = Path(scratch, each), 0.0 if each is Part.IDENTICAL else slowdown
            if each is Part.INTERVALS:
                experiments[each] = CoverageExperiment(folder, workload or [])
            else:
                every = _PERIOD if each is Part.PERIODIC else 1
                experiments[each] = GateExperiment(folder, planted, workload or [], every)
        try:
            for _, each, trial in schedule:
                if time.monotonic() - start > 60 * minutes:
                    break
                line = experiments[each].run(trial)
                done += 1
                echo(f"{(time.monotonic() - start) / 60:4.1f} min  {each} {trial + 1}/{counts[each]}: {line}")
        finally:
            targets = [target for one in experiments.values() for target in one.targets()]
            echo(f"\n{done} of {len(schedule)} trials in {(time.monotonic() - start) / 60:.1f} minutes")
            for met, sentence in targets:
                echo(f"{'met' if met else 'MISSED':7}{sentence}")
    sys.exit(0 if done == len(schedule) and all(met for met, _ in targets) else 1)


def _request(plugin: Path, impls: list[str], workloads: list[str]) -> config.Request:
    return config.read(None, config.Overrides(plugins=[plugin], impls=impls, workloads=workloads))


def _first_launches(base: Run, new: Run) -> list[float]:
    """Return the log ratios of the planned launches in `metric-only`, where no model dilutes a slowdown."""
    before, after = (collect(run.records.timings) for run in (base, new))
    ratios = []
    for key in before.keys() & after.keys():
        if (case := new.cases[key[0]]).workload == "metric-only":
            ratios += log_ratios(after[key].phases["update"], before[key].phases["update"])[: case.launches]
    return ratios


def _spread(seconds: list[float]) -> str:
    return f"median {statistics.median(seconds):.1f} s, at most {max(seconds):.1f} s, of {len(seconds)}"


def _write(folder: Path, slowdown: float, every: int = 1) -> Path:
    folder.mkdir(parents=True)
    plugin = folder / "calibrated.py"
    plugin.write_text(_PLUGIN.format(slowdown=slowdown, every=every))
    return plugin


if __name__ == "__main__":
    run(main)
