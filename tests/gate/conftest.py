import pytest

from tests.gate.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty git repository with a small config, as the working folder."""
    made = Project(tmp_path / "work")
    monkeypatch.chdir(made.root)
    return made
