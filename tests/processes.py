"""Starting real supervisors, and watching what becomes of their processes."""

import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def running(command, folder, **options):
    """Its output goes to `output.txt` in `folder`. Whatever is left of it at the end is killed."""
    with (folder / "output.txt").open("w") as output:
        options["preexec_fn"] = _heed_signals
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in (*descendants(process), process):
                with suppress(psutil.Error):
                    member.kill()
            process.wait()


def _heed_signals():
    """A background job ignores SIGINT, and one under nohup SIGHUP. Their children would inherit that."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def wait_until(condition, process, folder):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, (folder / "output.txt").read_text()
        assert time.monotonic() < deadline, (folder / "output.txt").read_text()
        time.sleep(0.05)


def survivors(processes, seconds):
    """Those still running after `seconds`. A zombie has ended; only nobody has asked yet."""

    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + seconds
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(alive, processes))
