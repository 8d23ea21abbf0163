import re
import runpy
import sys

import pytest

from metricbench.launch import Launcher
from metricbench.plugins.registry import REGISTRY
from metricbench.plugins.sources import Sources
from metricbench.study.preload import PRELOAD

pytest_plugins = ["tests.quick", "tests.optional_backends"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.device_count():
            pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def launcher_with():
    """Makes a launcher whose ranks have the shipped implementations and the given plug-in files."""
    return lambda *plugins: Launcher(prepare=Sources(tuple(plugins)).load, preload=PRELOAD, timeout=120)


@pytest.fixture(scope="session")
def launcher(launcher_with):
    return launcher_with()


@pytest.fixture(autouse=True)
def _forget_what_a_test_registered():
    tables = (REGISTRY.definitions, REGISTRY.implementations, REGISTRY.workloads, REGISTRY.batches)
    before = [set(table) for table in tables]
    yield
    for table, known in zip(tables, before, strict=True):
        for key in set(table) - known:
            if not getattr(table[key], "shipped", False):
                del table[key]


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def in_a_fork(rank, script, arguments):
    """Runs a script as the main program. A rank has the libraries imported, which saves seconds a script."""
    sys.argv = [str(script), *arguments]
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as ended:
        return ended.code


@pytest.fixture
def run_script(tmp_path):
    def run(text, *arguments):
        """What it exits with, and its output."""
        script = tmp_path / "reproducer.py"
        # A second round in new interpreters would take seconds. tests/launch/test_hash_faults.py has it.
        script.write_text(re.sub(r", hash_seeds=\[.*?\]", "", text))
        with Launcher(preload=PRELOAD, timeout=300).start(1, distributed=False) as group:
            [code] = group.call(in_a_fork, script, arguments)
            return code, group.logs()[0]

    return run
