"""The `run` and `verify` commands as functions, for notebooks, scripts and test suites."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from .config import Overrides, read
from .errors import UsageError
from .store import Run
from .study.run import run_study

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
    world_sizes: Some[int] = None,
    workloads: Some[str] = None,
    predictions: File | None = None,
    device: str | None = None,
    out: File | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> Run:
    """Verify, time, profile and report. Whatever this process has registered takes part.

    Failures are results: look at `ok` and `verdicts`. Bad input raises `UsageError`.
    """
    overrides = _overrides(locals())
    return run_study(read(config, overrides), "run", out=_folder(out), resume=resume, quiet=quiet)


def verify(
    config: File | None = None,
    *,
    plugins: Some[File] = None,
    metrics: Some[str | dict[str, Any]] = None,
    impls: Some[str] = None,
    world_sizes: Some[int] = None,
    workloads: Some[str] = None,
    scenarios: Some[str] = None,
    predictions: File | None = None,
    device: str | None = None,
    out: File | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> Run:
    """Check correctness alone, in every scenario at 1, 2 and 3 ranks. By default it takes your own code."""
    overrides = _overrides(locals())
    request = read(config, overrides, fallback=None)
    return run_study(request, "verify", out=_folder(out), resume=resume, quiet=quiet)


def _overrides(arguments: Mapping[str, Any]) -> Overrides:
    names = ("plugins", "metrics", "impls", "world_sizes", "workloads", "scenarios")
    lists: dict[str, Any] = {name: _listed(name, arguments.get(name)) for name in names}
    device = arguments["device"]
    return Overrides(**lists, predictions=arguments["predictions"], device=device and str(device))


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
