from io import StringIO

from rich.console import Console

from metricbench.study.progress import Progress
from metricbench.study.tasks import Task

STAGES = {"timing": 10, "profiling": 10, "verifying": 19}
"""The tasks of the default study."""


def logged(seconds, *, terminal=False, **options):
    """What a run of that length prints, if it reports progress every second."""
    now = 0.0
    console = Console(file=StringIO(), width=80, force_terminal=terminal, _environ={"TERM": "xterm"})
    tasks = [
        Task(stage, "a-long-title-" * 8, (), None) for stage, count in STAGES.items() for _ in range(count)
    ]
    with Progress(tasks, console, clock=lambda: now, **options) as progress:
        for number, task in enumerate(tasks, 1):
            while now < seconds * number / len(tasks):
                progress.show(task, "launch 1 of 5")
                now += 1
            progress.finish(task)
    return console.file.getvalue()


def test_a_log_gets_few_lines_that_fit_and_name_each_stage():
    lines = logged(300).splitlines()
    assert len(lines) <= 6
    assert max(map(len, lines)) <= 80
    assert lines[0].startswith("0:00 timing 1 of 10: a-long-title")
    assert {line.split()[1] for line in lines} == set(STAGES)


def test_a_long_run_is_never_silent_for_over_five_minutes():
    times = [line.split()[0].split(":") for line in logged(7200).splitlines()]
    seconds = [60 * int(minutes) + int(rest) for minutes, rest in times]
    assert max(after - before for before, after in zip(seconds, [*seconds[1:], 7200], strict=True)) == 300


def test_verbose_logs_the_whole_step_every_ten_seconds():
    lines = logged(300, verbose=True).splitlines()
    assert len(lines) >= 30
    assert lines[1] == f"0:10 timing 2 of 10: {'a-long-title-' * 8}: launch 1 of 5"


def test_a_terminal_gets_one_line_that_is_redrawn_and_then_erased():
    text = logged(60, terminal=True)
    assert "0:59 verifying 19 of 19" in text
    assert text.count("\n") == 1
    assert text.endswith("\x1b[1A\x1b[2K")
