"""Shows a run's progress and the time left: as a bar on a terminal, or an occasional line in a log."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ..report.escape import printable
from .tasks import Task

_LINE_SECONDS = 10.0


class TimeEstimate:
    """Estimates the time left from the tasks' guessed costs, scaled by each stage's real speed so far."""

    def __init__(self, tasks: Sequence[Task], clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last = clock()
        self._left: dict[str, float] = defaultdict(float)
        self._guessed: dict[str, float] = defaultdict(float)
        self._took: dict[str, float] = defaultdict(float)
        for task in tasks:
            self._left[task.stage] += task.cost

    def finish(self, task: Task) -> None:
        now = self._clock()
        self._left[task.stage] -= task.cost
        self._guessed[task.stage] += task.cost
        self._took[task.stage] += now - self._last
        self._last = now

    def seconds_left(self) -> float:
        left = sum(
            cost * (self._took[stage] / self._guessed[stage] if self._guessed[stage] else 1.0)
            for stage, cost in self._left.items()
        )
        return max(left - (self._clock() - self._last), left / 10)


class Progress:
    def __init__(self, tasks: Sequence[Task], console: Console) -> None:
        self._console = console
        self._estimate = TimeEstimate(tasks)
        self._totals = Counter(task.stage for task in tasks)
        self._done: Counter[str] = Counter()
        self._printed = -_LINE_SECONDS
        # Redraw only between launches: a thread that redraws would take a core from the timed ranks.
        live = Live(console=console, auto_refresh=False, transient=True)
        self._live = live if console.is_terminal else None

    def show(self, task: Task, detail: str = "") -> None:
        total = self._totals[task.stage]
        count = f"{task.stage} {min(self._done[task.stage] + 1, total)}/{total}"
        left = f"about {_rough_duration(self._estimate.seconds_left())} left"
        doing = printable(f"{task.title}: {detail}" if detail else task.title)
        if self._live:
            row = Table.grid(padding=(0, 1))
            bar = ProgressBar(self._totals.total(), self._done.total(), width=16)
            row.add_row(bar, Text(f"{count}, {left}: {doing}", no_wrap=True, overflow="ellipsis"))
            self._live.update(row, refresh=True)
        elif time.monotonic() - self._printed >= _LINE_SECONDS:
            self._printed = time.monotonic()
            self._console.print(Text(f"{count}, {left}: {doing}"), soft_wrap=True)

    def finish(self, task: Task) -> None:
        self._done[task.stage] += 1
        self._estimate.finish(task)

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()


def _rough_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(5, round(seconds / 5) * 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
