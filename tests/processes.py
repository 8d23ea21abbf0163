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
        # A shell starts background jobs with SIGINT ignored, and their children would inherit that.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in (*descendants(process), process):
                with suppress(psutil.Error):
                    member.kill()
            process.wait()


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
