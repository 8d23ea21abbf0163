"""Implements `metric_verdicts`. Each scenario is a test, and a marker's first test runs them all."""

from dataclasses import replace
from typing import Any

import pytest
from rich.console import Console

from ..analysis import allowances
from ..config import Request
from ..config.problems import key_path, validate
from ..errors import UsageError, suggest
from ..report.conclusions import not_compared, only_random
from ..report.data import ReportData
from ..report.escape import printable
from ..report.failures import failures
from ..report.wording import NO_VALUE_COMPARED
from ..store import Records, Run, RunWriter, Verdict, load
from ..study import Setup
from ..study.selection import scenarios as choose_scenarios
from .setups import fail, make_request, set_up_for, usage_errors_as_failures

_FIXTURE = "metric_verdicts"
_ARGUMENTS = (
    "config",
    "plugins",
    "metrics",
    "impls",
    "world_sizes",
    "scenarios",
    "device",
    "backend",
    "allow_failures",
)

_RUNS = pytest.StashKey[dict[str, Run | UsageError]]()


def names(test: pytest.Item) -> list[str]:
    """Return the scenarios that a test asks for. This starts no process, so collection stays quick."""
    with usage_errors_as_failures():
        return choose_scenarios(_request(test), "all")


def verdicts(test: pytest.Item, folders: pytest.TempPathFactory) -> list[Verdict]:
    """Return the verdicts of this test's scenario, running the marker's verification on first use."""
    runs = test.session.stash.setdefault(_RUNS, {})
    with usage_errors_as_failures():
        if _scenario(test) is None:
            raise UsageError(
                f"{_FIXTURE} must be an argument of the test itself, since it parametrizes the test."
            )
        if _key(test) not in runs:
            try:
                runs[_key(test)] = _verify(test, folders)
            except UsageError as error:
                runs[_key(test)] = error
        if isinstance(run := runs[_key(test)], UsageError):
            raise run
    # A failure can be filed under a scenario that no test has asked for. The last test reports it.
    selected = _selected(test)
    return [
        verdict
        for verdict in run.records.verdicts
        if verdict.scenario == _scenario(test)
        or (verdict.failed and verdict.scenario not in selected and _scenario(test) == selected[-1])
    ]


def conclude(test: Any) -> None:
    """Fail, xfail or skip the test by its verdicts. Return only if something passed and nothing failed."""
    run = test.session.stash[_RUNS][_key(test)]
    found: list[Verdict] = test.funcargs[_FIXTURE]
    failed = failures(ReportData(Run(run.path, run.manifest, Records(found))))
    if serious := [failure for failure in failed if not failure.allowed]:
        fail(test, serious)
    if failed:
        pytest.xfail(printable("; ".join(": ".join([one.headline, *one.details[:1]]) for one in failed)))
    if any(verdict.random for verdict in found):
        reason = printable(" ".join(not_compared(found)))
        if only_random(run.records.verdicts):
            pytest.fail(f"{NO_VALUE_COMPARED} {reason}", pytrace=False)
        pytest.skip(reason)
    if not any(verdict.status == "pass" for verdict in found):
        reasons = "; ".join(dict.fromkeys(verdict.reason for verdict in found))
        pytest.skip(printable(reasons) or "the scenario does not apply to this metric at these world sizes")
    test.user_properties += [("oracle", oracle) for oracle in sorted({verdict.oracle for verdict in found})]
    for unused in run.manifest.unused if _scenario(test) == _selected(test)[0] else ():
        test.warn(pytest.PytestWarning(f"Not used, and so not checked: {unused}."))
    for sentence in (*not_compared(found), *allowances.stale(run.manifest.config["allow_failures"], found)):
        test.warn(pytest.PytestWarning(printable(sentence)))


def _request(test: pytest.Item) -> Request:
    marker = test.get_closest_marker("metricbench") or pytest.mark.metricbench.mark
    if unknown := [name for name in marker.kwargs if name not in _ARGUMENTS]:
        raise UsageError(f'the marker has no argument "{unknown[0]}". {suggest(unknown[0], _ARGUMENTS)}')
    if len(marker.args) + ("config" in marker.kwargs) > 1:
        raise UsageError('the marker takes only a config by position. Name the rest, as in plugins="my.py".')
    arguments = dict(marker.kwargs)
    allowed = validate({"allow_failures": arguments.pop("allow_failures", [])}, key_path).allow_failures
    request = make_request(test, *marker.args, **arguments)
    allowed = [*allowed, *request.config.allow_failures]
    allowances.check(allowed)
    return request.with_config(allow_failures=allowed)


def _verify(test: pytest.Item, folders: pytest.TempPathFactory) -> Run:
    setup = set_up_for(test, _request(test), "verify")
    _check_subjects(setup)
    from ..study.runner import execute  # Imports torch.

    wanted = [name for name in setup.plan.scenarios if name in _selected(test)]
    setup = replace(setup, plan=replace(setup.plan, scenarios=wanted))
    with RunWriter.create(folders.mktemp("metricbench"), setup.manifest) as writer:
        if trouble := execute(setup, writer, Console(quiet=True)):
            raise UsageError(f"the run stopped early: {trouble}")
    return load(writer.folder)


def _check_subjects(setup: Setup) -> None:
    """Refuse to fall back on the shipped implementations, whose pass would say nothing of the user's."""
    if setup.request.given or setup.request.overrides.impls:
        return
    users = {(info.metric, info.name) for info in setup.inventory.implementations if not info.shipped}
    for subject in setup.plan.subjects:
        if (subject.metric.name, subject.contender.impl) not in users:
            which = f" of {subject.metric.name}" if users else ""
            raise UsageError(
                f"no implementation{which} of yours is registered. Name its file with plugins=, register it "
                "in the test module with @mb.implementation, or name a shipped one with impls=."
            )


def _key(test: pytest.Item) -> str:
    return repr((test.path, test.get_closest_marker("metricbench")))


def _scenario(test: pytest.Item) -> str | None:
    return test.callspec.params.get(_FIXTURE) if hasattr(test, "callspec") else None


def _selected(test: pytest.Item) -> list[str]:
    """Return the scenarios of this test's marker that are still selected after `-k` and the like."""
    key = _key(test)
    return [name for other in test.session.items if (name := _scenario(other)) and _key(other) == key]
