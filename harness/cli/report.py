"""The `report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from . import options


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Stored runs, oldest first.")],
    out: options.Out = None,
) -> None:
    """Redraw the report from stored records."""
    from rich.console import Console

    from ..report import terminal, write
    from ..report.escape import printable
    from ..store import load

    stored = [load(folder) for folder in runs]
    page = write(stored, out)
    terminal.show(stored[-1], Console())
    print(printable(f"Report:  {page}"))
