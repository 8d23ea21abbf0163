import signal
import sys

import pytest

import metricbench as mb
from tests.processes import descendants, running, survivors, wait_until

COMMAND = [sys.executable, "-m", "metricbench", "run", "small.toml", "--impl", "stubborn", "--device", "cpu"]


@pytest.mark.parametrize(
    ("number", "code", "state"),
    [
        (signal.SIGINT, 130, "interrupted"),
        (signal.SIGTERM, 130, "interrupted"),
        (signal.SIGKILL, -9, "running"),
    ],
)
def test_no_rank_outlives_the_supervisor_and_the_run_can_be_resumed(project, number, code, state):
    trap = project / "trap"
    trap.mkdir()
    with running(COMMAND, project) as supervisor:
        wait_until(lambda: len(list(trap.iterdir())) == 2, supervisor, project)
        family = descendants(supervisor)
        ranks = [process for process in family if (trap / str(process.pid)).exists()]
        supervisor.send_signal(number)
        assert (len(ranks), survivors(ranks, 5)) == (2, [])
        assert supervisor.wait(120) == code
        assert survivors(family, 5) == []
    (folder,) = (project / "results").iterdir()
    cut_short = mb.load(folder)
    assert (cut_short.manifest.state, cut_short.verdicts.world_size.tolist()) == (state, [1])
    assert (folder / "report/index.html").exists() == (state == "interrupted")

    if number == signal.SIGKILL:
        trap.rename("sprung")
        whole = mb.run("small.toml", impls="stubborn", device="cpu", resume=True, quiet=True)
        assert (whole.path.resolve(), whole.ok) == (folder.resolve(), True)
