"""The `run` and `verify` commands as functions, and `verify_metric`, for notebooks, scripts and tests."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias, TypeVar

from .config import Overrides, read
from .config.problems import key_path, validate
from .errors import UsageError
from .plugins.one_call import registry_of
from .plugins.sources import Sources
from .store import Run
from .study.preload import start_fork_server
from .study.run import run_study
from .verification.scenarios import NAMES

T = TypeVar("T")
File: TypeAlias = str | PathLike[str]
Some: TypeAlias = T | Iterable[T] | None
"""One value or several."""


def run(
    config: File | None = None,
    *,
    plugins: Some[File] = None,
    metrics: Some[str | dict[str, Any]] = None,
    impls: Some[str] = None,
    world_sizes: Some[int | str] = None,
    workloads: Some[str] = None,
    predictions: File | None = None,
    columns: Mapping[str, str] | None = None,
    device: str | None = None,
    out: File | None = None,
    resume: bool = False,
    quiet: bool = False,
    verbose: bool = False,
) -> Run:
    """Verify, time, profile and report. Whatever this process has registered takes part.

    `columns` says which of the columns of `predictions` holds an input, as in `{"preds": "probability"}`.
    Failures are results: look at `ok` and `verdicts`. Bad input raises `UsageError`.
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
    scenarios: Some[str] = None,
    predictions: File | None = None,
    columns: Mapping[str, str] | None = None,
    device: str | None = None,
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
    out: File | None = None,
    quiet: bool = False,
    verbose: bool = False,
) -> Run:
    """Check that a metric gives the same value in distributed jobs as in one process, on your own batches.

    `metric` is an object with `update`, `compute` and `reset`, or a callable that takes nothing or a `ctx`
    and makes one. A batch is a tuple of arguments for `update()`, a dictionary of keyword arguments, or one
    argument. With `split`, scenarios may cut a batch along the first dimension that its arguments share.
    `reference` is a NumPy function of all rows, and `tolerance` the relative error of an approximation.
    `device="cpu"` says that the metric is not meant for GPUs, so that it need not follow NCCL's rules.

    Failures are results: look at `ok` and `verdicts`. Bad input raises `UsageError`.
    """
    caller = str(sys._getframe(1).f_globals.get("__name__", "__main__"))
    start_fork_server()
    with TemporaryDirectory(prefix="metricbench-batches-") as folder:
        registry = registry_of(metric, batches, reference, split, tolerance, device, caller, Path(folder))
        ((name, impl),) = registry.implementations
        selection = {"metrics": name, "impls": impl, "world_sizes": world_sizes, "scenarios": scenarios}
        request = read(None, _overrides(selection | {"device": device}), fallback=None)
        given = [] if allow_failures in ([], ()) else _listed("allow_failures", allow_failures)
        patterns = validate({"allow_failures": given}, key_path).allow_failures
        allowed = [f"*/*/{pattern}" if pattern in NAMES else pattern for pattern in patterns]
        request = replace(request.with_config(allow_failures=allowed), name=name)
        return run_study(
            request,
            "verify",
            out=_folder(out),
            quiet=quiet,
            verbose=verbose,
            sources=Sources.of([], registry),
        )


def _overrides(arguments: Mapping[str, Any]) -> Overrides:
    names = ("plugins", "metrics", "impls", "world_sizes", "workloads", "scenarios")
    lists: dict[str, Any] = {name: _listed(name, arguments.get(name)) for name in names}
    saved: dict[str, Any] = {name: arguments.get(name) for name in ("predictions", "columns")}
    device = arguments["device"]
    return Overrides(**lists, **saved, device=device and str(device))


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
