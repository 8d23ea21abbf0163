import pytest

from metricbench.impls.fuse import metric
from tests.impls.kernels import programs


@pytest.fixture(autouse=True)
def _needs_a_compiler():
    programs.compiler()


@pytest.fixture
def taken(monkeypatch):
    """Has an entry for each update of a fused metric: whether the kernel took the batch."""
    answers, add_batch = [], metric.add_batch

    def noted(*arguments):
        answers.append(add_batch(*arguments))
        return answers[-1]

    monkeypatch.setattr(metric, "add_batch", noted)
    return answers
