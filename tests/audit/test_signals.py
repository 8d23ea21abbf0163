"""What becomes of an audited command's processes: under signals, and when the command ends before them."""

import os
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from metricbench.audit.logs import read_jobs
from metricbench.audit.script import run_script
from tests.processes import descendants, running, survivors, wait_until

AUDIT = [sys.executable, "-m", "metricbench", "audit", "--out", "run", "--", sys.executable, "-c"]

NOTES_SIGNALS = """
import os, signal, sys, time
def note(number, _):
    with open("signals", "a") as file:
        print(number, file=file)
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(number, note)
open("signals", "w")
while not os.path.exists("finish"):
    time.sleep(0.01)
time.sleep(float(sys.argv[1]))  # A slow checkpoint.
open("saved", "w")
"""


def test_each_signal_arrives_once_and_the_checkpoint_is_waited_for(tmp_path):
    noted, sent = tmp_path / "signals", []
    with running([*AUDIT, NOTES_SIGNALS, "3.5"], tmp_path, start_new_session=True) as process:
        wait_until(noted.exists, process, tmp_path)
        # A copy of a signal to the group would be passed on before the next signal to the audit alone is.
        for send, number in (
            (os.killpg, signal.SIGUSR1),
            (os.kill, signal.SIGUSR2),
            (os.killpg, signal.SIGTERM),
            (os.kill, signal.SIGHUP),
            (os.killpg, signal.SIGINT),
            (os.kill, signal.SIGUSR1),
        ):
            send(process.pid, number)
            sent.append(str(number.value))
            wait_until(lambda: len(noted.read_text().split()) >= len(sent), process, tmp_path)
        (tmp_path / "finish").touch()
        assert process.wait(120) == 130
    assert noted.read_text().split() == sent
    assert sorted(one.name for one in tmp_path.iterdir()) == ["finish", "output.txt", "saved", "signals"]


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGKILL])
def test_sigterm_is_passed_on_and_a_second_one_kills(second, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    with running([*AUDIT, NOTES_SIGNALS, "0"], tmp_path, env=environment) as process:
        wait_until((tmp_path / "signals").exists, process, tmp_path)
        started = descendants(process)
        process.terminate()
        wait_until((tmp_path / "signals").read_text, process, tmp_path)
        process.send_signal(second)
        process.wait(120)
        assert not survivors(started, 60)
    assert not (tmp_path / "saved").exists()
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("how", ["the command has left the group", "pkill -f metricbench"])
def test_a_signal_that_has_reached_the_watcher_and_not_the_command_is_passed_on(how, tmp_path):
    leaves = "import os; os.setpgrp()" if "left" in how else ""
    with running([*AUDIT, leaves + NOTES_SIGNALS, "0"], tmp_path, start_new_session=True) as process:
        wait_until((tmp_path / "signals").exists, process, tmp_path)
        if leaves:
            os.killpg(process.pid, signal.SIGTERM)
        else:
            for one in (psutil.Process(process.pid), *descendants(process)):
                if any("metricbench" in word for word in one.cmdline()[1:]):
                    one.terminate()
        wait_until((tmp_path / "signals").read_text, process, tmp_path)
        (tmp_path / "finish").touch()
        assert process.wait(120) == 130
    assert (tmp_path / "signals").read_text().split() == [str(signal.SIGTERM.value)]


def test_under_nohup_a_hang_up_ends_nothing(tmp_path):
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        end = run_script(["sh", "-c", "kill -HUP $PPID $$; exit 7"], tmp_path, 1000)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert end.code == 7


LEAVES_TWO = """
import os, subprocess, sys, time
from pathlib import Path
from metricbench.audit.recording.log import LogWriter

logs, launcher = Path(os.environ["METRICBENCH_AUDIT"]), os.getpid()
upload = subprocess.Popen(["sleep", "600"])
Path("upload").write_text(str(upload.pid))
ready, tell = os.pipe()
if os.fork():
    os.read(ready, 1)
    sys.exit()
log = LogWriter(logs, 1, 2, "job")
os.write(tell, b".")
while os.getppid() == launcher:
    time.sleep(0.01)
time.sleep(1.5)  # A slow rank.
log.stop(None, "the rank's last word")
"""


@pytest.mark.usefixtures("in_tmp_path")
def test_a_rank_is_recorded_to_its_end_and_an_upload_is_left_running_and_named(tmp_path):
    end = run_script([sys.executable, "-c", LEAVES_TWO], tmp_path, 1000)
    upload = psutil.Process(int((tmp_path / "upload").read_text()))
    try:
        assert survivors([upload], 0) == [upload]
    finally:
        with suppress(psutil.Error):
            upload.kill()
    assert (end.code, end.left_running) == (0, [f"sleep (process {upload.pid})"])
    assert read_jobs(tmp_path)[0].ranks[1].stopped == {None: "the rank's last word"}
