"""The `run` and `verify` commands as functions, and the two checks of a single metric."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias, TypeVar

from .config import Overrides, Request, read
from .config.problems import key_path, validate
from .errors import UsageError
from .plugins.built_early import find_notes
from .plugins.one_call import IMPL, UP_TO_DATE, registry_of
from .plugins.sources import Sources
from .store import Run
from .store.writer import check_free
from .study import Setup, set_up
from .study.preload import start_fork_server, start_lean_fork_servers
from .study.run import run_study
from .verification.scenarios import NAMES

T = TypeVar("T")
File: TypeAlias = str | PathLike[str]
Some: TypeAlias = T | Iterable[T] | None
"""One value or several."""

_REGISTERED = ("metric", "batches", "reference", "split", "tolerance", "device")


def run(
    config: File | None = None,
    *,
    plugins: Some[File] = None,
    metrics: Some[str | dict[str, Any]] = None,
    impls: Some[str] = None,
    world_sizes: Some[int | str] = None,
    workloads: Some[str] = None,
    total_rows: Some[int | float] = None,
    predictions: File | None = None,
    columns: Mapping[str, str] | None = None,
    device: str | None = None,
    backend: str | None = None,
    out: File | None = None,
    resume: bool = False,
    quiet: bool = False,
    verbose: bool = False,
) -> Run:
    """Verify, time, profile and report. Whatever this process has registered takes part.

    `columns` says which of the columns of `predictions` holds an input, as in `{"preds": "probability"}`.
    A failure raises nothing: look at the run's `ok` and `verdicts`. Bad input raises `UsageError`.
    """
    overrides = _overrides(locals())
    return run_study(
        read(config, overrides), "run", out=_folder(out), resume=resume, quiet=quiet, verbose=verbose
    )


def verify(
    config: File | None = None,
    *,
    plugins: Some[File] = None,
    metrics: Some[str | dict[str, Any]] = None,
    impls: Some[str] = None,
    world_sizes: Some[int | str] = None,
    workloads: Some[str] = None,
    total_rows: Some[int | float] = None,
    scenarios: Some[str] = None,
    predictions: File | None = None,
    columns: Mapping[str, str] | None = None,
    device: str | None = None,
    backend: str | None = None,
    out: File | None = None,
    resume: bool = False,
    quiet: bool = False,
    verbose: bool = False,
) -> Run:
    """Check correctness alone, in every scenario at 1, 2 and 3 ranks. By default it takes your own code."""
    overrides = _overrides(locals())
    request = read(config, overrides, fallback=None)
    return run_study(request, "verify", out=_folder(out), resume=resume, quiet=quiet, verbose=verbose)


def verify_metric(
    metric: Any,
    batches: Iterable[Any],
    *,
    reference: Callable[..., Any] | None = None,
    split: bool = True,
    tolerance: float | None = None,
    allow_failures: Some[str] = None,
    world_sizes: Some[int | str] = None,
    scenarios: Some[str] = None,
    device: str | None = None,
    backend: str | None = None,
    out: File | None = None,
    quiet: bool = False,
    verbose: bool = False,
) -> Run:
    """Check that a metric gives the same value in distributed jobs as in one process, on your own batches.

    `metric` is an object with `update`, `compute` and `reset`, or a callable that takes nothing or a `ctx`
    and makes one. Give a callable if the constructor asks about the process group.
    A batch is a tuple of arguments for `update()`, a dictionary of keyword arguments, or one argument.
    With `split`, scenarios may cut a batch along the first dimension that its arguments share.
    `reference` is a NumPy function of all rows, and `tolerance` the relative error of an approximation.
    `device="cpu"` says that the metric is not meant for GPUs, so that it need not follow NCCL's rules.
    `backend` says what the ranks merge through, if that is not torch.distributed.

    A failure raises nothing: look at the run's `ok` and `verdicts`, or call `assert_metric` in a test.
    Bad input raises `UsageError`.
    """
    given = locals()
    start_fork_server()
    with _one_metric(given, _calling_module()) as (request, sources, check):
        return run_study(
            request, "verify", out=_folder(out), quiet=quiet, verbose=verbose, sources=sources, check=check
        )


def assert_metric(
    metric: Any,
    batches: Iterable[Any],
    *,
    reference: Callable[..., Any] | None = None,
    split: bool = True,
    tolerance: float | None = None,
    allow_failures: Some[str] = None,
    world_sizes: Some[int | str] = None,
    scenarios: Some[str] = None,
    device: str | None = None,
    backend: str | None = None,
    out: File | None = None,
    quiet: bool = False,
    verbose: bool = False,
) -> Run:
    """Check a metric as `verify_metric` does, for use in a test: return the run, or raise `AssertionError`.

    The error holds each finding and the path of a script that reproduces it. It is also raised if too little
    could be judged. A fault that the metric only inherits from its library's base class fails nothing, and
    is reported as a `LibraryFaultWarning` with its remedy.

    By default this plays the quick scenarios at 1 and 2 ranks. For more, pass `scenarios="all"` and
    `world_sizes=[1, 2, 3]`. The run is stored in a temporary folder unless you give `out`.
    """
    __tracebackhide__ = True  # pytest shows the test's own line, and not this one.
    world_sizes = (1, 2) if world_sizes is None else world_sizes
    scenarios = "quick" if scenarios is None else scenarios
    given = locals()
    if folder := _folder(out):
        check_free(folder)
    preload = start_lean_fork_servers()
    from .study.assertion import assert_passes

    with _one_metric(given, _calling_module()) as (request, sources, check):
        check(setup := set_up(request, "verify", sources, preload=preload))
        return assert_passes(setup, folder, quiet=quiet, verbose=verbose)


def _calling_module() -> str:
    """Name the module that has called the function which calls this one."""
    return str(sys._getframe(2).f_globals.get("__name__", "__main__"))


@contextmanager
def _one_metric(
    given: Mapping[str, Any], caller: str
) -> Iterator[tuple[Request, Sources, Callable[[Setup], None]]]:
    """Turn `verify_metric`'s arguments into a request, the code to load, and a check to make once set up."""
    with TemporaryDirectory(prefix="metricbench-batches-") as folder:
        parts = {name: given[name] for name in _REGISTERED}
        registry = registry_of(**parts, caller=caller, folder=Path(folder))
        (name,) = registry.batches
        request = read(None, _overrides({**given, "metrics": name, "impls": IMPL}), fallback=None)
        entries = given["allow_failures"]
        entries = [] if entries in ([], ()) else _listed("allow_failures", entries)
        patterns = validate({"allow_failures": entries}, key_path).allow_failures
        allowed = [f"*/*/{pattern}" if pattern in NAMES else pattern for pattern in patterns]
        request = replace(request.with_config(allow_failures=allowed), name=name)
        has_notes = (name, UP_TO_DATE) in registry.implementations
        check = partial(_refuse_if_built_early, given["metric"]) if has_notes else lambda _: None
        yield request, Sources.of([], registry), check


def _refuse_if_built_early(metric: Any, setup: Setup) -> None:
    """Raise `UsageError` if the instance fails on several ranks, and passes once its notes are up to date."""
    from .study.tasks import verify_planned  # Imports torch.

    (given,) = setup.plan.subjects
    if not (several := [size for size in setup.plan.world_sizes if size > 1]):
        return
    plan = replace(setup.plan, scenarios=["even", "uneven-batches"], world_sizes=several[:1], extra_size=None)
    unshrunk = setup.request.config.verify.model_copy(update={"shrink_seconds": 0})
    trial = replace(setup, plan=plan, request=setup.request.with_config(verify=unshrunk))
    verdicts = verify_planned(trial, given).verdicts
    if not (failed := [one.scenario for one in verdicts if one.failed and one.distributed]):
        return
    contender = given.contender.model_copy(update={"impl": UP_TO_DATE})
    verdicts = verify_planned(trial, given.model_copy(update={"contender": contender})).verdicts
    if any(one.status == "pass" and one.scenario in failed for one in verdicts):
        notes = ", ".join(f"{note.path} is {note.value!r:.40}" for note in find_notes(metric)[:3])
        raise UsageError(
            f"{given.metric.name} was built before there was a process group, and has kept what it saw then: "
            f"{notes}. Its copies in the ranks would act as if they were alone, unlike one that a real job "
            "builds. In place of the instance, give its class or a function that builds it, such as "
            f"lambda: {type(metric).__name__}(...)."
        )


def _overrides(arguments: Mapping[str, Any]) -> Overrides:
    names = ("plugins", "metrics", "impls", "world_sizes", "workloads", "total_rows", "scenarios")
    lists: dict[str, Any] = {name: _listed(name, arguments.get(name)) for name in names}
    saved: dict[str, Any] = {name: arguments.get(name) for name in ("predictions", "columns")}
    device = arguments["device"]
    return Overrides(**lists, **saved, device=device and str(device), backend=arguments["backend"])


def _listed(name: str, value: Any) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return [value]
    if not (values := list(value)) and name != "plugins":
        raise UsageError(f"{name} is empty. List at least one, or leave it out.")
    return values


def _folder(out: File | None) -> Path | None:
    return None if out is None else Path(out).expanduser()
