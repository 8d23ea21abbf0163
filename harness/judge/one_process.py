"""Runs a metric in one process, with no process group, to see what it computes from some batches."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import torch

from ..backends import backend_for
from ..errors import Unsupported
from ..inputs.batch import Batch, Rows, call, fewest_batches
from ..inputs.kind import Params
from ..inputs.tensors import float_types, seed_everything, to_tensors
from ..launch import JobFailed, Launcher, RankPool
from ..launch.confinement import Blocked, attributed
from .arithmetic import ArithmeticProbe
from .expectation import EXACT, agree
from .values import LeftOut, all_nan, is_readable, value_of, without

Build = Callable[[torch.device, Params], Any]
"""Makes a new instance of the metric."""


class Readable(Protocol):
    """A batch that is read when it is needed, as `inputs.batch.Rows` is."""

    def expand(self) -> Batch: ...


class Process(Protocol):
    """The process in which the metric runs, such as a `launch.Rank`."""

    device: torch.device

    @property
    def note(self) -> Callable[[str], None]: ...


@dataclass(frozen=True)
class Trial:
    """One use of a new instance: it is given these batches, and computes."""

    batches: tuple[Readable, ...]
    seed: int = 0
    joined: bool = False
    """Whether the rows are first joined into as few batches as they allow."""
    probed: bool = False
    """Whether it runs under an `ArithmeticProbe`."""


class Result(NamedTuple):
    value: Any = None
    problem: str = ""
    """Why there is no value, if there is none."""
    unsupported: bool = False
    """Whether the problem is that the implementation declines the case."""
    input_types: frozenset[str] = frozenset()
    half_sums: frozenset[str] = frozenset()
    differs_on_gpus: bool = False


class OneProcess:
    """Builds a new instance for every trial, so that no value depends on `reset()` or on a cache.

    It runs the metric in this process, and remembers the results.
    """

    device = torch.device("cpu")

    def __init__(self, build: Build, note: Callable[[str], None] = lambda _: None) -> None:
        self._build, self.note = build, note
        self._results: dict[tuple[str, Trial], Result] = {}

    def run(self, params: Params, trials: Sequence[Trial], *, apart: bool = False) -> list[Result]:
        """`apart` asks for a new process for each trial, where that can be had."""
        for trial in trials:
            if (repr(params), trial) not in self._results:
                (self._results[repr(params), trial],) = _run_trials(self, self._build, params, [trial])
        return [self._results[repr(params), trial] for trial in trials]


class OneRank(OneProcess):
    """Runs the metric in a rank of its own, which may crash or hang. The supervisor runs no user's code."""

    def __init__(self, build: Build, launcher: Launcher, pool: RankPool | None = None) -> None:
        super().__init__(build)
        self._launcher, self._pool = launcher, pool or RankPool()

    def run(self, params: Params, trials: Sequence[Trial], *, apart: bool = False) -> list[Result]:
        results: list[Result] = []
        for some in [[trial] for trial in trials] if apart else [trials]:
            if apart:
                self._pool.discard()
            found = self._call(_run_trials, params, some)
            results += [found] * len(some) if isinstance(found, Result) else found
        return results

    def refusal(self, params: Params, feed: Callable[[Any, Any], None]) -> str:
        """Say what `feed(rank, metric)` raises when it updates a new instance. Return "" if nothing."""
        result: Result = self._call(_try_feeding, params, feed)
        return "" if result.unsupported else result.problem

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.discard()

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            with self._pool.lease(self._launcher, 1, distributed=False) as group:
                return group.call(function, self._build, *args)[0]
        except JobFailed as error:
            return Result(problem=f"it fails even in one process: {error.failure.reason}")


def is_constant(
    one_process: OneProcess, params: Params, batches: Sequence[Readable], left_out: LeftOut | None = None
) -> bool:
    """Tell whether single batches, and their first and last rows, all give the value of the whole."""
    some = [one for one in batches if not isinstance(one, Rows) or len(one)][:8]
    ends = [one.select(end) for one in some if isinstance(one, Rows) for end in (slice(1), slice(-1, None))]
    results = one_process.run(params, [Trial((*batches, *some)), *(Trial((one,)) for one in (*some, *ends))])
    values = [without(one.value, left_out or {}) for one in results if not one.problem]
    return len(values) > 1 and all(agree(values[0], other, EXACT) for other in values[1:])


def _run_trials(process: Process, build: Build, params: Params, trials: Sequence[Trial]) -> list[Result]:
    return [_run_trial(process, build, params, trial) for trial in trials]


def _run_trial(process: Process, build: Build, params: Params, trial: Trial) -> Result:
    backend = backend_for(process.device)
    seed_everything(trial.seed)
    backend.seed_device(trial.seed)
    batches = (batch.expand() for batch in trial.batches)
    arithmetic, input_types, step = ArithmeticProbe(), set(), "cannot be built"
    probe = arithmetic if trial.probed else nullcontext()
    try:
        process.note("the constructor")
        metric = build(process.device, params)
        for index, batch in backend.in_steps(
            enumerate(fewest_batches(list(batches)) if trial.joined else batches)
        ):
            step = f"refuses batch {index} in one process"
            process.note("update()")
            input_types |= float_types(batch)
            given = to_tensors(batch, None, process.device)
            with probe:
                call(metric.update, given)
        step = "raises in compute() in one process"
        process.note("compute()")
        with probe:
            result = metric.compute()
    except Exception as error:
        return _problem(step, error)
    value = value_of(result)
    with suppress(Exception):  # State that instances share would else reach the next value.
        metric.reset()
    if not is_readable(value):
        return Result(problem=f"it computes {result!r:.60}, which has no numbers or text in it")
    if all_nan(value):
        return Result(problem="it computes only NaN in one process")
    sums = frozenset(arithmetic.half_sums)
    return Result(value, "", False, frozenset(input_types), sums, arithmetic.differs_on_gpus)


def _try_feeding(process: Process, build: Build, params: Params, feed: Callable[[Any, Any], None]) -> Result:
    try:
        feed(process, metric := build(process.device, params))
    except Exception as error:
        return _problem("refuses this input even in one process", error)
    with suppress(Exception):
        metric.reset()
    return Result()


def _problem(step: str, error: Exception) -> Result:
    if isinstance(declined := attributed(error), Blocked | Unsupported):
        return Result(problem=str(declined) or "it raises Unsupported", unsupported=True)
    return Result(problem=f"it {step}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")
