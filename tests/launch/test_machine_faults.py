"""Limits are set in the tests' own ranks, node agents and fork servers, and end with them."""

import ctypes
import errno
import os
import resource
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from metricbench.errors import MachineFault
from metricbench.launch import JobFailed, Launcher

BARE = Launcher()


def fills_a_file(rank):
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
    with tempfile.TemporaryFile(buffering=0) as file:
        while file.write(b"data"):
            pass


def has_no_descriptor_for_gloo(rank):
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
    rank.new_group([0, 1])


def wraps_a_full_disk(rank):
    try:
        Path("/dev/full").write_text("data")
    except OSError as error:
        raise ValueError("the cache is broken") from error


def aborts_for_want_of_threads(rank):
    print(f"libgomp: Thread creation failed: {os.strerror(errno.EAGAIN)}", file=sys.stderr)
    os.abort()


@pytest.mark.parametrize(
    ("job", "code"),
    [
        (fills_a_file, errno.EFBIG),
        (has_no_descriptor_for_gloo, errno.EMFILE),
        (wraps_a_full_disk, errno.ENOSPC),
        (aborts_for_want_of_threads, errno.EAGAIN),
    ],
)
def test_a_rank_that_meets_a_shortage_has_not_failed(job, code):
    with pytest.raises(MachineFault, match=rf"rank \d.*{os.strerror(code)}"):
        BARE.run(2, job)


@pytest.mark.parametrize(
    "job",
    [lambda rank: Path("absent").read_text(), lambda rank: torch.empty(1 << 50), lambda rank: bytes(1 << 60)],
)
def test_a_missing_file_or_a_huge_allocation_is_the_jobs_own_failure(job):
    with pytest.raises(JobFailed):
        BARE.run(1, job)


def test_a_crash_with_no_message_is_the_machines_if_no_temporary_file_can_be_written():
    def job(rank):
        resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (10, 10))
        ctypes.string_at(0)

    with pytest.raises(MachineFault, match=r"temporary folder .* \(TMPDIR\) cannot be written"):
        BARE.run(1, job)


FAULTS = """
import errno, os, tempfile, threading
from pathlib import Path

import torch.distributed

server = os.getpid()


def fail(owner, name, error, where):
    plain = getattr(owner, name)

    def failing(*args, **kwargs):
        if Path(__file__).with_name("fault").read_text() == f"{name} in the {where}":
            if (where == "server") == (os.getpid() == server):
                raise error
        return plain(*args, **kwargs)

    setattr(owner, name, failing)


fail(os, "fork", OSError(errno.EAGAIN, "no more processes"), "server")
fail(os, "fork", OSError(errno.EAGAIN, "no more processes"), "agent")
fail(os, "pipe", OSError(errno.EMFILE, "no more descriptors"), "agent")
fail(tempfile, "mkdtemp", OSError(errno.ENOSPC, "no more inodes"), "agent")
fail(threading.Thread, "start", RuntimeError("no more threads"), "agent")
fail(torch.distributed, "init_process_group", RuntimeError("no more ports"), "rank")
"""


def test_whatever_keeps_ranks_from_starting_is_the_machines_and_they_start_once_it_is_over(
    tmp_path, monkeypatch
):
    (tmp_path / "faults.py").write_text(FAULTS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    launcher = Launcher(preload=("faults",))
    lacking = {
        "fork in the server": "processes",
        "fork in the agent": "processes",
        "pipe in the agent": "descriptors",
        "mkdtemp in the agent": "inodes",
        "start in the agent": "threads",
        "init_process_group in the rank": "ports",
    }
    try:
        for fault, what in lacking.items():
            (tmp_path / "fault").write_text(fault)
            with pytest.raises(MachineFault, match=f"no more (processes or )?{what}"):
                launcher.run(2, lambda rank: rank.index)
        (tmp_path / "fault").write_text("")
        assert launcher.run(2, lambda rank: rank.index) == [0, 1]
    finally:
        launcher.server().close()
