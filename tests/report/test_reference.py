import re

import pytest
from pandas.testing import assert_frame_equal

from metricbench import store
from tests.records import verdict
from tests.report import reference
from tests.report.runs import case, profiled, stored, timed


def test_the_copy_keeps_the_records_and_has_a_lean_report(tmp_path):
    only, copy = case(), tmp_path / "copy"
    run = stored(tmp_path / "run", [only], timed(only), profiled(only, "ignite"))
    reference.make(run.path, copy)
    assert_frame_equal(store.load(copy).samples, run.samples, rtol=0, atol=1e-9)
    assert not (copy / "traces").exists()
    assert {file.name for file in copy.glob("report/**/*.*")} == {
        "index.html",
        "contents.txt",
        "overview.png",
    }
    assert not re.search(r'<a href="[^#]|missing from', (copy / "report/index.html").read_text())


def test_a_local_path_is_refused(tmp_path):
    run = stored(tmp_path / "run", [], verdict(), notes=[f"See {tmp_path}/run/logs."])
    with pytest.raises(SystemExit, match="Do not commit"):
        reference.make(run.path, tmp_path / "copy")
