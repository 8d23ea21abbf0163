"""A hang is explained while it lasts, a slow rank is none, and only --timeout kills."""

import json
import signal
import sys

import pytest

import metricbench as mb
from metricbench.audit.events import STANDING, Standing
from metricbench.audit.hangs import explain, is_hang, is_left_behind
from metricbench.audit.script import run_script
from tests.audit.auditing import SCRIPTS
from tests.processes import descendants, running, survivors, wait_until

HANGING = SCRIPTS / "hanging.py"


def line(comment):
    lines = HANGING.read_text().splitlines()
    return next(f"hanging.py:{at}" for at, text in enumerate(lines, 1) if text.endswith(f"# {comment}"))


def test_a_hang_is_explained_while_it_lasts_and_stored_when_the_script_dies(tmp_path):
    audit = [sys.executable, "-m", "metricbench", "audit", "--out", "run", "--"]
    output = tmp_path / "output.txt"
    with running([*audit, sys.executable, str(HANGING), str(tmp_path / "store")], tmp_path) as process:
        wait_until(lambda: "hangs" in output.read_text(), process, tmp_path)
        (said,) = (text for text in output.read_text().splitlines() if "hangs" in text)
        _, *ranks = descendants(process)
        assert len(survivors(ranks, 0)) == 2
        for rank in ranks:  # As a scheduler would, or the process group's own timeout.
            rank.kill()
        assert process.wait(120) == 1
    where = (
        f"rank 0 waits in all_reduce at {line('in the loop')}, within its loop, at batch 3; "
        f"rank 1 has left its loop after 2 batches and waits in barrier at {line('after the loop')}"
    )
    assert where in said
    (verdict,) = mb.load(tmp_path / "run").records.verdicts
    assert (verdict.status, verdict.cause) == ("hang", "hang")
    assert where in verdict.reason


def test_a_timeout_kills_a_command_that_is_only_slow_and_calls_it_no_hang(tmp_path):
    end = run_script(["sleep", "600"], tmp_path, 1000, timeout=0.1)
    assert (end.code, end.timed_out, end.hang, end.left_running) == (-signal.SIGTERM, True, "", [])


def rank(number, collective="", at="eval.py:9", seconds=60.0, **more):
    return Standing(number, 2, "job", seconds, collective, [at], **more)


def test_a_timeout_in_a_hang_explains_it(tmp_path):
    for one in (rank(0, "all_reduce", seconds=2.0), rank(1, "barrier", "eval.py:20", seconds=2.0)):
        (tmp_path / f"{STANDING}{one.rank}").write_text(json.dumps(one))
    end = run_script(["sleep", "600"], tmp_path, 1000, timeout=0.1)
    assert end.timed_out
    assert end.hang == "rank 0 waits in all_reduce at eval.py:9; rank 1 waits in barrier at eval.py:20"


@pytest.mark.parametrize(
    ("ranks", "hangs"),
    [
        ([rank(0, "all_reduce"), rank(1, "barrier", "eval.py:20")], True),
        ([rank(0, "all_reduce"), rank(1, "all_reduce", "eval.py:20")], True),
        ([rank(0, "all_reduce"), rank(1, exited=True)], True),
        ([rank(0, "all_reduce"), rank(1)], False),  # Rank 1 is slow.
        ([rank(0, "all_reduce"), rank(1, "all_reduce")], False),  # The collective is.
        ([rank(0, "all_reduce"), rank(1, "barrier", seconds=0.5)], False),
        ([rank(0, "all_reduce")], False),  # Rank 1 is on another machine.
        ([rank(0, exited=True), rank(1, exited=True)], False),
    ],
)
def test_it_is_a_hang_only_if_no_rank_can_move(ranks, hangs):
    assert is_hang(ranks) == hangs


def test_a_rank_is_left_behind_only_with_more_batches_than_one_that_has_left():
    left = rank(1, loop="left", batches=2)
    assert is_left_behind([rank(0, "all_reduce", loop="inside", batches=3), left])
    assert not is_left_behind([rank(0, "all_reduce", loop="inside", batches=2), left])
    assert not is_left_behind([rank(0, "all_reduce", loop="left", batches=3), left])


def test_ranks_that_stand_alike_are_named_together():
    ranks = [rank(0, exited=True), *(rank(number, "barrier") for number in range(1, 64))]
    assert (
        explain(ranks)
        == "rank 0 has exited; each of ranks 1, 2, 3, 4 and 59 more waits in barrier at eval.py:9"
    )
