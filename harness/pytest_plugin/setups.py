"""What both fixtures do: turn a test's arguments into a study, and fail the test with a message."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import pytest

from ..config import Overrides, Request, read, shipped
from ..config.request import FLAGS
from ..errors import UsageError
from ..module_paths import file_of
from ..plugins.registry import FIRST_METRICS, REGISTRY, Implementation
from ..plugins.sources import Sources
from ..report.failures import FailureText
from ..study import Setup, set_up
from ..study.assertion import as_text
from ..study.plan import Kind
from ..study.preload import start_fork_server


@contextmanager
def usage_errors_as_failures() -> Iterator[None]:
    """Fail the test with the message of a `UsageError` alone, naming arguments in place of flags."""
    try:
        yield
    except UsageError as error:
        message = str(error)
        for argument, flag in FLAGS.items():
            message = message.replace(f"{flag}:", f"{argument}:")
        raise pytest.fail.Exception(f"metricbench: {message}", pytrace=False) from None


def fail(test: pytest.Item, found: Sequence[FailureText]) -> NoReturn:
    """Fail the test with these failures, written as a run's summary writes them."""
    for failure in found:
        if script := failure.reproducer:
            # In CI the temporary folder is gone by the time that anyone reads the log.
            test.add_report_section("call", script.name, script.read_text("utf-8"))
    pytest.fail("\n".join(map(as_text, found)), pytrace=False)


def make_request(test: pytest.Item, config: Any = None, **selection: Any) -> Request:
    """Build the request, with paths relative to the test's file and not to where pytest was started."""

    def anchored(name: str, path: Any) -> Path:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"{name} must be a path, not {path!r}.")
        return test.path.parent / Path(path).expanduser()

    given = {name: value for name, value in selection.items() if value is not None}
    if empty := [name for name, value in given.items() if not value]:
        raise UsageError(f"{empty[0]} is {given[empty[0]]!r}. Give it a value, or leave it out.")
    plugins = given.get("plugins", [])
    listed = plugins if isinstance(plugins, list | tuple) else [plugins]
    given["plugins"] = [anchored("plugins", plugin) for plugin in listed]
    if "predictions" in given:
        given["predictions"] = anchored("predictions", given["predictions"])
    if config is not None and str(config) not in shipped():
        config = anchored("config", config)
    return read(config, Overrides(**given), fallback=None)


def set_up_for(test: pytest.Item, request: Request, kind: Kind) -> Setup:
    start_fork_server()
    implementations = _in_scope(test, request)
    metrics, modules = (
        {metric for metric, _ in implementations},
        {one.module for one in implementations.values()},
    )
    # Batches belong to an implementation in scope, or to the test's own module.
    here = test.path.resolve()
    batches = {
        name: one
        for name, one in REGISTRY.batches.items()
        if file_of(one.module) == here
        or (name in metrics and (one.module in modules or name not in FIRST_METRICS))
    }
    registry = replace(REGISTRY, implementations=implementations, batches=batches)
    return set_up(request, kind, Sources.of(request.config.plugins, registry))


def _in_scope(test: pytest.Item, request: Request) -> dict[tuple[str, str], Implementation]:
    """Choose the test module's own implementations, or all registered ones if it could mean no others."""
    registered = dict(REGISTRY.implementations)
    local = {key: entry for key, entry in registered.items() if file_of(entry.module) == test.path.resolve()}
    return local if request.config.plugins or (local and not request.overrides.impls) else registered
