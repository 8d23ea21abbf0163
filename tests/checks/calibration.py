"""`make calibrate`: measures how often the gate and `run`'s confidence intervals are wrong on this machine.

Every trial uses the code of the real commands, and the default config. Those at the default threshold mostly
share this process and its fork server, which saves importing torch each time. Those at the fine threshold
run the whole command, since a fork server's memory layout could favour one side in every trial alike.
"""

import math
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import BaseModel
from rich.console import Console
from typer import BadParameter, Option, echo, run

import metricbench as mb
from metricbench import config, study, timing
from metricbench.analysis.estimates import Mean
from metricbench.analysis.ranking import rank
from metricbench.analysis.series import PHASES, collect, log_ratios
from metricbench.config.schema import Profiling, Verify
from metricbench.gate.live import run_check
from metricbench.gate.rules import compare_live
from metricbench.report import units
from metricbench.store import Run, load
from metricbench.store.writer import replace_file
from metricbench.study.folders import new_folder
from metricbench.study.setup import current_commit
from metricbench.timing import allocator
from tests.checks import plants
from tests.checks.plants import PLUGIN, Files

_WHOLE_COMMAND_EVERY = 8
_PERIOD = 200
"""The periodic plant puts the whole slowdown on one update in this many."""
_USUAL_SECONDS, _FINE_SECONDS = 45, 180
_FINE_THRESHOLD, _FINE_SLOWDOWN = 0.015, 0.03
_SIZE_TOLERANCE = 0.005
"""How far a plant of real work may be from the slowdown that it stands for."""
_LARGE_ROWS = 2**19
_LARGE_BATCHES = f'axes = {{ workload = "metric-only", world_size = 1, batch_size = {_LARGE_ROWS} }}\n'

TargetResult = tuple[bool, str]
"""Whether a target was met, and a sentence with the figures."""


class Part(StrEnum):
    IDENTICAL = "identical"
    PLANTED = "planted"
    PERIODIC = "periodic"
    INTERVALS = "intervals"
    FINE_IDENTICAL = "fine-identical"
    FINE_MOVED = "fine-moved"
    FINE_PYTHON = "fine-python"
    FINE_MEMORY = "fine-memory"


class Trial(BaseModel):
    text: str
    right: bool
    """Whether a slowdown was caught, the same code passed, or the intervals covered 1.0."""
    seconds: float = 0.0
    whole_command: bool = False
    inconclusive: bool = False
    first_launches: list[float] = []
    """The log ratios of `update`. Later launches depend on these, so they would bias the sample."""


class Plant(BaseModel):
    """An amount of real work, and the share of an update that it was measured to add in a bare loop."""

    amount: int
    slowdown: float


class Log(BaseModel):
    """What a calibration has found so far. It is stored after each trial."""

    settings: str
    trials: dict[Part, list[Trial]] = {}
    plants: dict[Part, Plant] = {}


@dataclass(frozen=True)
class GateExperiment:
    """Runs `check` on a change that does the same as its base or, if it has a `slowdown`, takes longer."""

    title: str
    base: Files
    change: Callable[[int], Files]
    """Gives the working tree's files for the trial of this number."""
    slowdown: float = 0.0
    fine_config: str | None = None
    """The config that the fine threshold is added to. None means the default config and its threshold."""
    workloads: tuple[str, ...] = ()
    count: int = 20

    def run(self, number: int) -> Trial:
        fine = self.fine_config is not None
        whole = fine or (not self.slowdown and number % _WHOLE_COMMAND_EVERY == 0)
        with _written({"base": self.base, "work": self.change(number)}) as folder:
            start = time.monotonic()
            (self._command if whole else self._call)(folder)
            seconds = time.monotonic() - start
            base, new = (load(folder / "out" / side) for side in ("base", "new"))
        result = compare_live(base, new, strict=False)
        shown = [
            f"{check.what} {check.outcome} {check.timing.ratio.value:.3f} (n={check.timing.launches})"
            if check.timing
            else f"{check.outcome} at {check.where}: {check.detail}"
            for check in result.checks
            if check.timing or check.outcome != "same"
        ]
        took = f"{seconds:.1f} s with start-up" if whole else f"{seconds:.1f} s"
        caught = any(check.outcome == "slower" and check.what == "update" for check in result.checks)
        return Trial(
            text=f"{'passed' if result.ok else 'failed'} in {took}: {', '.join([*shown, *result.problems])}",
            right=caught if self.slowdown else result.ok,
            seconds=seconds,
            whole_command=whole,
            inconclusive=bool(result.tally["inconclusive"]),
            first_launches=_first_launches(base, new),
        )

    def targets(self, trials: list[Trial]) -> Iterator[TargetResult]:
        right, count = sum(trial.right for trial in trials), len(trials)
        if self.slowdown:
            met = right >= 0.9 * count
            counts = f"caught in {right} of {count} checks (target: 18 of 20)"
        else:
            met = count - right <= count // 40
            counts = f"{count - right} false alarms in {count} checks (target: at most 1 in 40)"
        size = (
            Mean.of([one for trial in trials for one in trial.first_launches] or [math.nan]).estimate().exp()
        )
        yield (
            met,
            (
                f"{self.title}: {counts}; {sum(trial.inconclusive for trial in trials)} left something "
                f"inconclusive; the gate measured {units.ratio(size.value, *size.interval or ())}."
            ),
        )
        if seconds := [trial.seconds for trial in trials if trial.whole_command]:
            middle, most = statistics.median(seconds), max(seconds)
            took = f"  With start-up: median {middle:.1f} s, at most {most:.1f} s, of {len(seconds)} checks"
            if self.fine_config is None:
                yield middle < _USUAL_SECONDS, f"{took} (target: under {_USUAL_SECONDS} s as a rule)."
            else:
                yield most < _FINE_SECONDS, f"{took} (target: each under {_FINE_SECONDS} s)."

    def _call(self, folder: Path) -> None:
        request = _request(None, folder / "work" / PLUGIN, ["mine"], self.workloads)
        if self.slowdown:  # Only timing can catch a slowdown, and the other stages would add minutes.
            request = request.with_config(verify=Verify(scenarios=[]), profile=Profiling(enabled=False))
        base, quiet = str(folder / "base"), Console(quiet=True)
        run_check(request, base=base, base_python=None, strict=False, out=folder / "out", progress=quiet)

    def _command(self, folder: Path) -> None:
        words = ["check", "--plugin", folder / "work" / PLUGIN, "--impl", "mine", "--base", folder / "base"]
        if self.fine_config is not None:
            (folder / "fine.toml").write_text(f"gate.threshold = {_FINE_THRESHOLD}\n{self.fine_config}")
            words.append(folder / "fine.toml")
        command = [sys.executable, "-m", "metricbench", *map(str, words), "--out", str(folder / "out")]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if not (folder / "out/gate.json").exists():
            raise RuntimeError(f"metricbench check ended with {done.returncode}: {done.stderr}")


@dataclass(frozen=True)
class CoverageExperiment:
    """Times one implementation under two names, and counts how often `run`'s intervals contain 1.0."""

    workloads: tuple[str, ...]
    count = 40

    def run(self, number: int) -> Trial:
        with _written({"work": plants.busy_wait(0.0)}) as folder:
            setup = study.set_up(_request(None, folder / "work" / PLUGIN, ["mine", "twin"], self.workloads))
            case = setup.plan.cases[number % len(setup.plan.cases)].model_copy(update={"seed": number})
            records = timing.time_cases(setup.launcher, [case], lambda text: None)
        (ranking,) = rank(Run(Path(), setup.manifest.model_copy(update={"cases": [case]}), records))
        twin = ranking.entry("twin")
        speedups = {phase: one.speedup for phase, one in twin.phases.items() if one.speedup} if twin else {}
        hits = [p for p, one in speedups.items() if one.interval and one.interval[0] <= 1 <= one.interval[1]]
        covered = len(hits) == len(PHASES)
        shown = (f"{phase} {units.ratio(one.value, *one.interval or ())}" for phase, one in speedups.items())
        return Trial(
            text=f"{'covered' if covered else 'missed'}: {case.id}: {', '.join(shown)}", right=covered
        )

    def targets(self, trials: list[Trial]) -> Iterator[TargetResult]:
        covered = sum(trial.right for trial in trials)
        yield (
            covered >= 0.9 * len(trials),
            (
                f"Identical implementations: the intervals of all phases covered 1.0 in {covered} of "
                f"{len(trials)} trials (target: 36 of 40)."
            ),
        )


def size_plant(measure: Callable[[int], float], amount: int) -> Plant:
    """Find the amount of work that adds the fine slowdown. `measure` gives the share that an amount adds."""
    tried: dict[int, float] = {}
    while amount not in tried and len(tried) < 8:
        tried[amount] = share = measure(amount)
        if abs(share - _FINE_SLOWDOWN) < _SIZE_TOLERANCE / 3:
            break
        amount = max(1, round(amount * min(_FINE_SLOWDOWN / max(share, 1e-9), 4)))
    best = min(tried, key=lambda one: abs(tried[one] - _FINE_SLOWDOWN))
    # Measured anew, since the best of several readings flatters itself.
    return Plant(amount=best, slowdown=measure(best))


def added_share(statement: str, rows: int) -> float:
    """Measure what a statement adds to update() in a bare loop, so that the gate does not size its own test.

    Where the code and the batch lie in memory shifts the result, so it is the mean of several fresh starts.
    """
    return statistics.fmean(_ratio_in_turns(statement, rows) for _ in range(10)) - 1


def _ratio_in_turns(statement: str, rows: int) -> float:
    """Let both versions update the same object with the same batch, in turns, for half a second."""
    versions: list[dict[str, Any]] = [{}, {}]
    for names, extra in zip(versions, ("", statement), strict=True):
        exec(plants.metric_source(extra), names)
    metric, batch = (
        versions[0]["Metric"](mb.Context(device=torch.device("cpu"))),
        torch.randn(2, rows).unbind(),
    )

    def turn(update: Callable[..., None]) -> float:
        start = time.perf_counter()
        for _ in range(20):
            update(metric, *batch)
        return time.perf_counter() - start

    torch.set_num_threads(1)
    allocator.settle()
    ratios, end = [], time.monotonic() + 0.5
    while time.monotonic() < end:
        plain, slower = (turn(names["Metric"].update) for names in versions)
        ratios.append(slower / plain)
    return statistics.median(ratios)


def make_experiment(
    part: Part, log: Log, slowdown: float, workloads: tuple[str, ...]
) -> GateExperiment | CoverageExperiment:
    """Set up a part. One that plants real work first measures how much it takes, unless the log knows."""
    default, fine = config.shipped()["default"].read_text(), f"At a threshold of {_FINE_THRESHOLD:.1%}"

    def waiting(title: str, share: float, every: int = 1) -> GateExperiment:
        base, change = (plants.busy_wait(one, every) for one in (0.0, share))
        return GateExperiment(title, base, lambda _: change, share, None, workloads, 20 if share else 40)

    def working(
        what: str, work: Callable[[int], str], guess: int, rows: int, settings: str
    ) -> GateExperiment:
        if part not in log.plants:
            log.plants[part] = size_plant(lambda amount: added_share(work(amount), rows), guess)
        change = plants.plain(work(log.plants[part].amount))
        return GateExperiment(f"{fine}, {what}", plants.plain(), lambda _: change, _FINE_SLOWDOWN, settings)

    match part:
        case Part.IDENTICAL:
            return waiting("Identical code", 0.0)
        case Part.PLANTED:
            return waiting(f"Planted {slowdown:.0%}", slowdown)
        case Part.PERIODIC:
            return waiting(f"Planted {slowdown:.0%} on one update in {_PERIOD}", slowdown, _PERIOD)
        case Part.INTERVALS:
            return CoverageExperiment(workloads)
        case Part.FINE_IDENTICAL:
            return GateExperiment(
                f"{fine}, identical code", plants.plain(), lambda _: plants.plain(), 0.0, default, count=40
            )
        case Part.FINE_MOVED:
            return GateExperiment(
                f"{fine}, code that was moved about", plants.plain(), plants.moved, 0.0, default
            )
        case Part.FINE_PYTHON:
            return working("more work in Python", plants.more_python, 6, 512, default)
        case Part.FINE_MEMORY:
            return working(
                "a further pass over part of a large batch",
                plants.more_memory,
                100_000,
                _LARGE_ROWS,
                _LARGE_BATCHES,
            )


def main(
    part: Annotated[list[Part] | None, Option(help="Run only this part; repeatable.")] = None,
    trials: Annotated[
        int | None, Option(min=1, help="Trials per part. Default: 40 of identical code, or 20.")
    ] = None,
    slowdown: Annotated[float, Option(min=0.01, help="The busy wait to plant, as a fraction.")] = 0.1,
    workload: Annotated[list[str] | None, Option(help="Whole commands ignore this; repeatable.")] = None,
    minutes: Annotated[float, Option(min=0, help="Start no trial after this long.")] = math.inf,
    out: Annotated[Path | None, Option(help="The folder for the trials. Those that it has are kept.")] = None,
) -> None:
    """Measure false alarms, catches and coverage. Exits with 1 if a target is missed or time runs out."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    start, file = time.monotonic(), (out or new_folder("calibration")) / "calibration.json"
    log = _open_log(file, f"commit {getattr(current_commit(), 'id', None)}, {slowdown=}, {workload=}")
    experiments = {each: make_experiment(each, log, slowdown, tuple(workload or ())) for each in part or Part}
    counts = {each: trials or experiment.count for each, experiment in experiments.items()}
    # Interleave the parts, so that all see the same changes in load and an early end leaves some of each.
    schedule = sorted((trial / counts[each], each, trial) for each in counts for trial in range(counts[each]))
    try:
        for _, each, number in schedule:
            done = log.trials.setdefault(each, [])
            if number >= len(done) and time.monotonic() - start < 60 * minutes:
                done.append(experiments[each].run(number))
                _save(log, file)
                elapsed = (time.monotonic() - start) / 60
                echo(f"{elapsed:4.1f} min  {each} {number + 1}/{counts[each]}: {done[-1].text}")
    finally:
        _save(log, file)
        made = sum(min(len(log.trials.get(each, [])), count) for each, count in counts.items())
        echo(f"\n{made} of {len(schedule)} trials. They are kept, and --out {file.parent} goes on with them.")
        targets = [one for each, experiment in experiments.items() for one in _targets(each, experiment, log)]
        for met, sentence in targets:
            echo(f"{'met' if met else 'MISSED':7}{sentence}")
    sys.exit(0 if made == len(schedule) and all(met for met, _ in targets) else 1)


def _targets(part: Part, experiment: GateExperiment | CoverageExperiment, log: Log) -> Iterator[TargetResult]:
    if log.trials.get(part):
        yield from experiment.targets(log.trials[part])
    if plant := log.plants.get(part):
        yield (
            abs(plant.slowdown - _FINE_SLOWDOWN) <= _SIZE_TOLERANCE,
            (
                f"  The work of {part} adds {plant.slowdown:.2%} to an update in a bare loop "
                f"(target: {_FINE_SLOWDOWN:.0%}, give or take {100 * _SIZE_TOLERANCE} points)."
            ),
        )


def _open_log(file: Path, settings: str) -> Log:
    log = Log.model_validate_json(file.read_bytes()) if file.exists() else Log(settings=settings)
    if log.settings != settings:
        raise BadParameter(
            f"{file} was made with {log.settings}, and this has {settings}.", param_hint="--out"
        )
    return log


def _save(log: Log, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    replace_file(file, log.model_dump_json(indent=1))


@contextmanager
def _written(folders: dict[str, Files]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="metricbench-calibration-") as scratch:
        for folder, files in folders.items():
            Path(scratch, folder).mkdir()
            for name, text in files.items():
                Path(scratch, folder, name).write_text(text)
        yield Path(scratch)


def _request(file: Path | None, plugin: Path, impls: list[str], workloads: tuple[str, ...]) -> config.Request:
    return config.read(file, config.Overrides(plugins=[plugin], impls=impls, workloads=list(workloads)))


def _first_launches(base: Run, new: Run) -> list[float]:
    """Return the log ratios of the planned launches in `metric-only`, where no model dilutes a slowdown."""
    before, after = (collect(run.records.timings) for run in (base, new))
    ratios = []
    for key in before.keys() & after.keys():
        if (case := new.cases[key[0]]).workload == "metric-only":
            ratios += log_ratios(after[key].phases["update"], before[key].phases["update"])[: case.launches]
    return ratios


if __name__ == "__main__":
    run(main)
