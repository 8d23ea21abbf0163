"""Shows a run's progress: as a bar on a terminal, or an occasional line in a log.

It gives the time so far and no time left. Cases differ in cost by orders of magnitude, and a scenario that
hangs takes as long as its deadline, so the finished tasks do not predict the others.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ..report.escape import printable
from .tasks import Task

_VERBOSE_SECONDS = 10.0
_FEWEST_SECONDS, _MOST_SECONDS = 60.0, 300.0
"""The pause between a log's lines doubles from the first to the second. CI services end silent jobs."""


class Progress:
    def __init__(
        self,
        tasks: Sequence[Task],
        console: Console,
        *,
        verbose: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._console, self._verbose, self._clock = console, verbose, clock
        self._started = clock()
        self._totals = Counter(task.stage for task in tasks)
        self._done: Counter[str] = Counter()
        self._logged_stage, self._next_line = "", 0.0
        # Redraw only between launches: a thread that redraws would take a core from the timed ranks.
        live = Live(console=console, auto_refresh=False, transient=True)
        self._live = live if console.is_terminal and not console.is_dumb_terminal else None

    def show(self, task: Task, detail: str = "") -> None:
        total, seconds = self._totals[task.stage], self._clock() - self._started
        count = f"{task.stage} {min(self._done[task.stage] + 1, total)} of {total}"
        place = f"{seconds // 60:.0f}:{int(seconds) % 60:02} {count}: {task.title}"
        in_full = Text(
            printable(f"{place}: {detail}" if detail else place), no_wrap=True, overflow="ellipsis"
        )
        if self._live:
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(self._totals.total(), self._done.total(), width=16), in_full)
            self._live.update(row, refresh=True)
        elif seconds >= self._next_line or task.stage != self._logged_stage:
            pause = _VERBOSE_SECONDS if self._verbose else min(max(seconds, _FEWEST_SECONDS), _MOST_SECONDS)
            self._logged_stage, self._next_line = task.stage, seconds + pause
            line = in_full if self._verbose else Text(printable(place))
            self._console.print(line, soft_wrap=self._verbose, no_wrap=True, overflow="ignore")

    def finish(self, task: Task) -> None:
        self._done[task.stage] += 1

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
