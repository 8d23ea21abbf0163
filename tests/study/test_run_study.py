from pathlib import Path

import pytest

import metricbench as mb
from metricbench.study import runner


def test_a_report_that_cannot_be_written_does_not_hide_why_the_run_stopped(project, monkeypatch):
    def interrupted(*_, **__):
        Path("out/report").write_text("in the way")
        raise KeyboardInterrupt

    monkeypatch.setattr(runner, "execute", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mb.run("small.toml", impls="sound", device="cpu", out="out", quiet=True)
