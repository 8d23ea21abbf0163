"""Report what `metricbench history` has found: in a terminal, as a page, and as figures and tables."""

from pathlib import Path

from rich.console import Console
from rich.text import Text

from ...store.history import CommitHistory
from .. import PAGE, escape
from ..exports import latex, markdown
from ..folder import ItemFolder, ReportFolder
from ..tables.contents import Section
from ..terminal import layout
from . import tables, wording

_OTHER_COLUMNS = 67
"""The characters that the table of commits needs beside the titles."""


def show(history: CommitHistory, console: Console) -> None:
    width = layout.width_of(console)
    table = tables.commits(history, longest_title=max(width - _OTHER_COLUMNS, 12))
    lines = [*layout.heading("Commits", width), *layout.table(table, console.width)]
    # Reversed, so that the steps end up beside the headline, where a log is read first.
    for heading, texts in reversed(wording.sections(history)):
        lines += layout.heading(heading, width)
        lines += (line for text in texts for line in layout.paragraph(text, width, indent=2, hang=2))
    word, sentence = wording.outcome(history)
    style = {"Passed": "bold green", "Failed": "bold red"}.get(word, "bold yellow")
    layout.write([*lines, Text(), *layout.paragraph(f"{word}. {sentence}", width, style)], console)


def write(history: CommitHistory, folder: Path, out: Path | None = None) -> Path:
    """Write the report of the history in `folder` to its `report/`, or to `out`. Return the page's path."""
    # These imports are late so that a history starts without waiting for matplotlib.
    from .. import figures, page
    from . import figure

    target = ReportFolder(out, folder)
    topics = figures.render_topics(figure.panels(history), figure.TOPICS)
    files = {name: image for topic in topics for one in topic.figures for name, image in one.files.items()}
    sections = [Section(f"Commits {wording.span(history.base, history.commit)}", tables.all_tables(history))]
    texts = {
        "summary.md": _summary(history),
        "tables.md": markdown.tables(sections),
        "tables.tex": latex.tables(sections),
    }
    texts[PAGE] = page.fill(
        "history.html.jinja",
        history.setup.model_copy(update={"state": history.state, "commit": None}),
        {},
        history=history,
        span=wording.span(history.base, history.commit),
        outcome=wording.outcome(history),
        sections=wording.sections(history),
        topics=topics,
        tables=tables.all_tables(history),
        exports=list(texts),
    )
    target.replace(files | {name: text.encode() for name, text in texts.items()})
    return target.path / PAGE


def write_item(
    history: CommitHistory,
    folder: Path,
    out: Path | None,
    *,
    figure: str | None,
    table: str | None,
    title: str | None,
) -> list[Path]:
    """Write one figure or one table, as `items.write_item` does for a run."""
    from .. import figures, items
    from .figure import panels

    target = ItemFolder(out, folder)
    if figure is None:
        named = {one.name: ("", one) for one in tables.all_tables(history)}
        files = items.table_files(named, table or "", title)
    else:
        files = items.figure_files(figures.named(panels(history)), figure, title)
    target.add(files)
    return [target.path / name for name in files]


def _summary(history: CommitHistory) -> str:
    word, sentence = wording.outcome(history)
    blocks = ["## metricbench: history", f"**{word}.** {escape.markdown(sentence)}"]
    for heading, texts in wording.sections(history):
        blocks += [f"### {heading}", "\n".join(f"- {escape.markdown(text)}" for text in texts)]
    return "\n\n".join(blocks) + "\n"
