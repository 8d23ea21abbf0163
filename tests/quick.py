"""`pytest --quick`, which `make quick` runs: the tests that start no ranks and are not slow.

No test has to say that it starts ranks. It is skipped at the moment when it, or one of its fixtures, tries to
start another Python, a compiler or a browser, or calls `torch.compile`. A test that is slow without any of
these is marked `slow`.
"""

import multiprocessing.process
import os
import re
import subprocess
from pathlib import Path

import pytest

SLOW_PROGRAMS = re.compile(r"python|torchrun|metricbench|make$|node$|chrom|\+\+|cc$|clang")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip the tests that start ranks or are slow")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes seconds without starting a process, so --quick skips it")
    if config.getoption("quick"):
        config.pluginmanager.register(QuickSelection())


class QuickSelection:
    def __init__(self):
        self.started = None

    def pytest_collection_modifyitems(self, items):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="not quick: it is marked slow"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        popen = subprocess.Popen.__init__

        def guarded_popen(process, args, *more, **options):
            program = Path(os.fsdecode(args[0] if isinstance(args, list | tuple) else args)).name
            if SLOW_PROGRAMS.search(program):
                self.skip(program)
            popen(process, args, *more, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(subprocess.Popen, "__init__", guarded_popen)
            patch.setattr(multiprocessing.process.BaseProcess, "start", lambda _: self.skip("a process"))
            patch.setattr(os, "fork", lambda: self.skip("a process"))
            patch.setattr("torch.compile", lambda *_, **__: self.skip("torch.compile"))
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        """Skip a test whose own code caught the skip, as a thread or a nested pytest does."""
        report = yield
        started, self.started = self.started, None
        if started and report.when != "teardown":
            report.outcome = "skipped"
            report.longrepr = (str(item.path), 0, f"not quick: it starts {started}")
        return report

    def skip(self, program):
        self.started = program
        pytest.skip(f"not quick: it starts {program}")
