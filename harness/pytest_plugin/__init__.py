"""The pytest plug-in: the marker `metricbench`, and the fixtures `metric_verdicts` and `metric_benchmark`.

pytest loads this module in every project that has metricbench installed, so the rest loads on first use.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ..store import Verdict

_MARKER, _VERDICTS, _BENCHMARK = "metricbench", "metric_verdicts", "metric_benchmark"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{_MARKER}(config=None, *, plugins, metrics, impls, world_sizes, scenarios, device, "
        f"backend, allow_failures): say which metrics to verify. The test must take the fixture {_VERDICTS}, "
        "and runs once for each scenario.",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    test = metafunc.definition
    if _VERDICTS in metafunc.fixturenames:
        from . import scenarios

        metafunc.parametrize(_VERDICTS, scenarios.names(test), indirect=True)
    elif any(marker.name == _MARKER for marker in test.own_markers):
        reason = f"{test.name} is marked {_MARKER} but would verify nothing."
        pytest.fail(f"{reason} Give it the argument {_VERDICTS}.", pytrace=False)


def pytest_itemcollected(item: pytest.Item) -> None:
    if _BENCHMARK in getattr(item, "fixturenames", ()):
        from . import benchmarks

        benchmarks.install_clock(item)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Fail the test here. In the fixture, a wrong metric would count as an error of the set-up."""
    if _VERDICTS in getattr(item, "funcargs", ()):
        from . import scenarios

        scenarios.conclude(item)


@pytest.fixture
def metric_verdicts(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> list[Verdict]:
    """Repeat the test for each scenario, and give its verdicts. The body runs only if the metric passed."""
    from . import scenarios

    return scenarios.verdicts(request.node, tmp_path_factory)


@pytest.fixture
def metric_benchmark(request: pytest.FixtureRequest, benchmark: Any) -> Callable[..., None]:
    """`metric_benchmark(metric, impl, **settings)` hands a verified timing to pytest-benchmark."""
    from . import benchmarks

    return benchmarks.MetricBenchmark(request.node, benchmark)
