"""The terminal summary, figures, page and exports, all made from stored records alone."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..store import Run


def write(runs: list[Run], out: Path | None = None, *, lean: bool = False) -> Path:
    """Draw the report of the last run, with before and after if there are several, and return its page.

    It goes to `out`, or else to that run's `report/`. A `lean` one is small enough to keep in a repository:
    only the page, which then links to no figure or export, and the headline figure as PNG.
    """
    # Not at the top: the terminal summary and the gate use this package without paying for matplotlib.
    from .assembly import assemble

    return assemble(runs, out, lean=lean)
