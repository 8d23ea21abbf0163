"""Drawing is slow, so the two reports that have everything are drawn once and only read."""

import pytest

from metricbench import report
from tests.report import runs


@pytest.fixture(scope="session")
def full(tmp_path_factory):
    return runs.full(tmp_path_factory.mktemp("full"))


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    return runs.hostile(tmp_path_factory.mktemp("hostile") / "run")


@pytest.fixture(scope="session")
def full_report(full):
    return report.write([full]).parent


@pytest.fixture(scope="session")
def hostile_report(hostile):
    return report.write([hostile]).parent
