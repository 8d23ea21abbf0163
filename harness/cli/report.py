"""The `report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import UsageError
from ..text import printable
from . import options

_FORMATS = (".png", ".svg", ".pdf", ".tex", ".md")


def _text(metavar: str, meaning: str) -> object:
    return Option(metavar=metavar, help=meaning, show_default=False)


def report(
    runs: Annotated[
        list[Path],
        Argument(
            metavar="RUN...",
            help="The folder of a run or a history. Give several runs, oldest first, to compare them.",
        ),
    ],
    out: options.Out = None,
    figure: Annotated[
        str | None,
        _text("NAME", "Write only this figure, as PNG, SVG and PDF. An unknown name prints all names."),
    ] = None,
    table: Annotated[
        str | None,
        _text("NAME", "Write only this table, as LaTeX and Markdown. An unknown name prints all names."),
    ] = None,
    title: Annotated[
        str | None, _text("TEXT", "Your own title for the figure, the table, or the run in the tracker.")
    ] = None,
    to: Annotated[
        str | None, _text("clearml|mlflow", "Also send the results to this experiment tracker.")
    ] = None,
    verbose: options.Verbose = False,
) -> None:
    """Redraw a run's report, or export one figure or table.

    It reads the stored results and measures nothing anew. A single figure or table goes into the folder
    RUN/items, or into --out.
    """
    _check_flags({"--figure": figure, "--table": table, "--to": to}, title)
    from ..store.history import HISTORY

    if out and (figure, table) != (None, None) and out.suffix in _FORMATS and not out.is_dir():
        raise UsageError(
            f"--out {out}: give a folder, not a file. The files in it get the figure's or table's name."
        )
    if histories := [folder for folder in runs if (folder / HISTORY).is_file()]:
        if len(runs) > 1 or to is not None:
            raise UsageError(
                f"{histories[0]}: holds a history. Give it alone, without other runs and without --to."
            )
        _history(runs[0], out, figure, table, title)
    elif figure is None and table is None:
        _whole(runs, out, to, title, verbose)
    else:
        _item(runs, out, figure, table, title)


def _check_flags(choices: dict[str, str | None], title: str | None) -> None:
    given = [flag for flag, value in choices.items() if value is not None]
    if len(given) > 1:
        raise UsageError(f"{given[0]} and {given[1]} cannot be used together. Run the command once for each.")
    if title is not None and not given:
        raise UsageError("--title needs --figure, --table or --to, to say what it is the title of.")


def _whole(runs: list[Path], out: Path | None, tracker: str | None, title: str | None, verbose: bool) -> None:
    from rich.console import Console

    from ..report import terminal, trackers, write
    from ..report.data import ReportData
    from ..store import load

    stored = [load(folder) for folder in runs]
    send = None if tracker is None else trackers.sender(tracker)
    page = write(stored, out)
    terminal.show(stored[-1], Console(), verbose=verbose)
    print(printable(f"Report:  {page}"), flush=True)
    if send:
        print(printable(f"Sent:    {send(ReportData(stored[-1], stored[:-1]), page.parent, title)}"))


def _item(
    runs: list[Path], out: Path | None, figure: str | None, table: str | None, title: str | None
) -> None:
    from ..report.data import ReportData
    from ..report.items import write_item
    from ..store import load

    *earlier, last = map(load, runs)
    for file in write_item(ReportData(last, earlier), out, figure=figure, table=table, title=title):
        print(printable(str(file)))


def _history(
    folder: Path, out: Path | None, figure: str | None, table: str | None, title: str | None
) -> None:
    from rich.console import Console

    from ..report import commits
    from ..store.history import load_history

    history = load_history(folder)
    if figure is None and table is None:
        page = commits.write(history, folder, out)
        commits.show(history, Console())
        print(printable(f"Report:  {page}"))
    else:
        for file in commits.write_item(history, folder, out, figure=figure, table=table, title=title):
            print(printable(str(file)))
