"""Print the summary that ends a run. What matters most comes last, where a terminal leaves it in sight.

`brief` and `verbose` list the sections of the two summaries. `layout` draws every table and paragraph that
the program prints, the gate's and pytest's too.
"""

from rich.console import Console

from ...store import Run
from ..data import ReportData
from . import layout
from .brief import SECTIONS as BRIEF
from .verbose import SECTIONS as VERBOSE


def show(run: Run, console: Console, *, verbose: bool = False) -> None:
    """Print what is wrong and what is fastest. `verbose` adds every case's table, and the profiles."""
    data = ReportData(run)
    for section in VERBOSE if verbose else BRIEF:
        layout.write(section(data, layout.width_of(console)), console)
