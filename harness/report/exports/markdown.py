"""Export the summary and the tables as GitHub's Markdown."""

from collections.abc import Iterator, Sequence

from .. import adoption, conclusions, headline
from ..caveats import caveats
from ..data import ReportData
from ..environment import machine
from ..escape import markdown, markdown_block
from ..failures import failures
from ..tables import audit, history, timings, values
from ..tables.contents import Section
from ..tables.model import TextTable

# GitHub refuses a comment of more than 65,536 characters.
_LONGEST_SUMMARY = 60_000


def summary(data: ReportData) -> str:
    """Return the conclusions, cut short enough for a comment on a pull request."""
    text = ""
    for block in _summary(data):
        if len(text) + len(block) > _LONGEST_SUMMARY:
            return f"{text}This summary is cut short. The rest is in `index.html` and `tables.md`.\n"
        text += f"{block}\n\n"
    return text[:-1]


def tables(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        blocks.append(f"## {markdown(section.title or 'The whole run')}")
        blocks += map(one_table, section.tables)
    return "\n\n".join(blocks) + "\n"


def _summary(data: ReportData) -> Iterator[str]:
    word, why = conclusions.outcome(data)
    yield f"## metricbench: {markdown(data.run.manifest.name)}"
    yield f"**{word}.** {markdown(why)} {markdown(machine(data.run.manifest))}."
    for metric, paragraphs in headline.paragraphs(data).items():
        yield f"**{markdown(metric)}**: {markdown(' '.join(paragraphs))}"
    yield from map(markdown, headline.undecided(data))
    if lines := adoption.lines(data):
        yield markdown(adoption.INTRODUCTION)
        yield markdown_block("\n".join(lines))
    yield from map(markdown, conclusions.fusing(data))
    if faults := conclusions.faults(data):
        yield "\n".join(f"- {markdown(fault)}" for fault in faults)
    yield from (f"> {markdown(caveat)}" for caveat in caveats(data))
    for failure in failures(data):
        if not failure.allowed:
            yield markdown_block("\n       ".join([failure.headline, *failure.details]))
    shown = [*audit.tables(data), *values.for_summary(data), timings.winners(data)]
    shown += history.before_and_after(data)
    yield from (one_table(table) for table in shown if table.rows)


def one_table(table: TextTable) -> str:
    title = [f"**{markdown(table.title)}**"] if table.title.strip() else []
    return "\n\n".join([*title, "\n".join(grid(table)), *map(markdown, table.notes)])


def grid(table: TextTable) -> list[str]:
    """Return the lines of a table, without its title and notes."""
    headings, *cells = ([markdown(text) for text in row] for row in table.texts())
    rows = [headings, ["---:" if numeric else ":---" for numeric in table.numeric], *cells]
    return [f"| {' | '.join(row)} |" for row in rows]
