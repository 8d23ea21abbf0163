"""Implements `metric_benchmark`: times a metric on ranks, and replays the samples to pytest-benchmark."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Any

import pytest

from ..analysis.series import PHASES, Phase, collect
from ..config.problems import validate
from ..config.schema import Axes, Timing
from ..errors import UsageError, suggest
from ..report.conclusions import not_compared
from ..report.data import ReportData
from ..report.escape import printable
from ..report.failures import failures
from ..store import Run
from .setups import fail, make_request, set_up_for, usage_errors_as_failures

_AXES = tuple(Axes.model_fields)
_TIMING = tuple(name for name in Timing.model_fields if name != "min_effect")
_SELECTION = ("plugins", "predictions", "columns", "device", "backend")


class _SampleClock:
    """A fake timer. It reads 0 when pytest-benchmark starts a round, and the next sample when it ends it."""

    def __init__(self) -> None:
        self.now = 0.0

    def slowest_rank(self) -> float:
        return self.now


_CLOCK = pytest.StashKey[_SampleClock]()
_TIMED = pytest.StashKey[dict[str, Run]]()


def install_clock(test: pytest.Item) -> None:
    """Give the test a fake timer through the `benchmark` marker, pytest-benchmark's public way to set one."""
    clock = test.stash[_CLOCK] = _SampleClock()
    options = marker.kwargs if (marker := test.get_closest_marker("benchmark")) else {}
    test.add_marker(pytest.mark.benchmark(**{**options, "timer": clock.slowest_rank}), append=False)


@dataclass(frozen=True)
class MetricBenchmark:
    test: pytest.Item
    benchmark: Any

    def __call__(
        self, metric: str | dict[str, Any], impl: str, *, phase: Phase = "update", **settings: Any
    ) -> None:
        """Time one `update()`, one `compute()` or a round's `total`.

        `settings` are `plugins`, `predictions`, `columns`, `device`, `backend`, and one value for any key of
        a config's `[axes]` or `[timing]`. Tests that differ only in `phase` share their launches.
        """
        # When benchmarks are disabled, as under xdist, one round still runs as a test.
        settings |= {"launches": 1, "rounds": 1} if self.benchmark.disabled else {}
        timed = self.test.session.stash.setdefault(_TIMED, {})
        key = repr((self.test.path, metric, impl, sorted(settings.items())))
        with usage_errors_as_failures():
            if _CLOCK not in self.test.stash:
                raise UsageError("metric_benchmark must be an argument of the test or of its fixtures.")
            if phase not in PHASES:
                raise UsageError(f'no phase "{phase}". {suggest(str(phase), PHASES)}')
            if key not in timed:
                timed[key] = self._time(metric, impl, settings)
        self._report(timed[key], phase)

    def _time(self, metric: Any, impl: str, settings: Mapping[str, Any]) -> Run:
        known = (*_SELECTION, *_AXES, *_TIMING)
        if unknown := [name for name in settings if name not in known]:
            raise UsageError(f'no setting "{unknown[0]}". {suggest(unknown[0], known)}')

        def picked(names: tuple[str, ...]) -> dict[str, Any]:
            return {name: settings[name] for name in names if name in settings}

        defaults = {"world_size": 1} | ({"workload": "predictions"} if "predictions" in settings else {})
        tables = {"axes": defaults | picked(_AXES), "timing": picked(_TIMING)}
        chosen = validate(tables, lambda location: str(location[1]))
        request = make_request(self.test, metrics=[metric], impls=[impl], **picked(_SELECTION))
        study = request.config.study[0].model_copy(update={"axes": chosen.axes, "timing": chosen.timing})
        setup = set_up_for(
            self.test, replace(request.with_config(study=[study]), name="metric_benchmark"), "run"
        )

        # Where no workload is named, the plan also has the plug-in's own. The first is the one to time.
        first = setup.plan.cases[0].workload
        case, *others = (one for one in setup.plan.cases if one.workload == first or "workload" in settings)
        contenders = tuple(one for one in case.contenders if one.role == "metric")
        if others or len(contenders) > 1:
            raise UsageError("a benchmark times one case. Give each setting one value, or parametrize.")
        case = case.model_copy(update={"contenders": contenders})
        from ..timing import time_cases  # Imports torch.

        records = time_cases(setup.launcher, [case], lambda _: None)
        return Run(Path(), setup.manifest.model_copy(update={"cases": [case]}), records)

    def _report(self, run: Run, phase: Phase) -> None:
        records = run.records
        (case,), (verdict,) = run.manifest.cases, records.verdicts
        if verdict.status == "skipped":
            pytest.skip(printable(verdict.reason))
        if verdict.status != "pass":
            for name, log in records.files.items():
                self.test.add_report_section("call", name, log.decode(errors="replace"))
            fail(self.test, failures(ReportData(run)))

        timed = collect(records.timings)[case.id, verdict.contender]
        calls = max(timed.updates, 1) if phase == "update" else 1
        samples = [float(seconds) / calls for launch in timed.phases[phase].values() for seconds in launch]
        self.benchmark.group = self.benchmark.group or f"{case.id} {phase}"
        self.benchmark.extra_info |= {
            "metric": verdict.metric,
            "impl": verdict.contender,
            "phase": phase,
            "oracle": case.oracle,
            "device": case.device,
            "launches": case.launches,
            **{name: value for name, value in case.axes.items() if value is not None},
        }
        clock, upcoming = self.test.stash[_CLOCK], cycle(samples)

        def rewind() -> None:
            clock.now = 0.0

        def advance() -> None:
            clock.now = next(upcoming)

        self.benchmark.pedantic(advance, setup=rewind, rounds=len(samples))
        if unchecked := printable(" ".join(not_compared([verdict]))):
            if verdict.random:  # The times are recorded, but no value was checked.
                pytest.skip(unchecked)
            self.test.warn(pytest.PytestWarning(unchecked))
