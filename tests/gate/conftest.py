import pytest

from metricbench.gate import paired_timing
from tests.gate.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty git repository with a small config, as the working folder."""
    made = Project(tmp_path / "work")
    monkeypatch.chdir(made.root)
    # The plug-ins' clock is exact, so more rounds than the config's would show nothing more.
    monkeypatch.setattr(paired_timing, "_PAIRED_SECONDS", 0.0)
    return made
