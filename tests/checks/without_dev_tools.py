"""A pytest plug-in for `make gpu-check`: skips a test module that imports a tool which is not installed."""

import re

import pytest

_MISSING = re.compile(r"No module named '(hypothesis|playwright|torcheval|xdist)\b")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.failed and (missing := _MISSING.search(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, f"Skipped: needs {missing[1]}")
    return report
