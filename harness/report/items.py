"""Write one figure or table of a report, under a title of the user's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..errors import UsageError
from .data import ReportData
from .exports import latex, markdown
from .folder import ItemFolder
from .tables.contents import named_tables
from .tables.model import TextTable

if TYPE_CHECKING:
    from .figures.panel import Panel

T = TypeVar("T")


def write_item(
    data: ReportData, out: Path | None, *, figure: str | None, table: str | None, title: str | None
) -> list[Path]:
    """Write the figure as PNG, SVG and PDF, or else the table as LaTeX and Markdown. Return the files."""
    folder = ItemFolder(out, data.run.path)
    if figure is None:
        files = table_files(named_tables(data), table or "", title)
    else:
        from . import figures  # This is late so that a table does not wait for matplotlib.

        files = figure_files(figures.by_name(data), figure, title)
    folder.add(files)
    return [folder.path / name for name in files]


def figure_files(known: Mapping[str, Sequence["Panel"]], asked: str, title: str | None) -> dict[str, bytes]:
    from . import figures

    name, panels = _choose("figure", asked, known)
    return figures.draw_one(name, panels, title)


def table_files(
    known: Mapping[str, tuple[str, TextTable]], asked: str, title: str | None
) -> dict[str, bytes]:
    """Export one of the `known` tables, each of which comes with the title of its section."""
    name, (section, table) = _choose("table", asked, known)
    usual = ". ".join(filter(None, [section, table.title]))
    table = replace(table, title=usual)
    if title is not None:
        table = replace(table, title=title, notes=[f"{usual}.", *table.notes])
    return {
        f"{name}.tex": latex.one_table(table).encode(),
        f"{name}.md": f"{markdown.one_table(table)}\n".encode(),
    }


def _choose(noun: str, asked: str, known: Mapping[str, T]) -> tuple[str, T]:
    """Find the item with this name, or the only one whose name starts with it."""
    begun = [name for name in known if name.startswith(asked)]
    if asked in known or (asked and len(begun) == 1):
        name = asked if asked in known else begun[0]
        return name, known[name]
    if not known:
        raise UsageError(f'this run has no {noun} "{asked}", nor any other.')
    if asked and begun:
        raise UsageError(f'several {noun}s start with "{asked}". Choose from:{_lines(begun)}')
    raise UsageError(f'this run has no {noun} "{asked}". Choose from:{_lines(list(known))}')


def _lines(names: Sequence[str]) -> str:
    return "".join(f"\n  {name}" for name in sorted(names))
