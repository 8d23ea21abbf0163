"""GitHub's Markdown."""

from collections.abc import Iterator, Sequence

from ...store import Run
from .. import answers
from ..digest import Digest
from ..environment import machine
from ..escape import markdown, markdown_block
from ..failures import failures
from ..notices import notices
from ..tables import history, timings
from ..tables.contents import Section
from ..tables.model import Table

# GitHub refuses a comment of more than 65,536 characters.
_LONGEST_SUMMARY = 60_000


def summary(digest: Digest, runs: Sequence[Run]) -> str:
    """The answers, short enough for a pull request."""
    text = ""
    for block in _summary(digest, runs):
        if len(text) + len(block) > _LONGEST_SUMMARY:
            return f"{text}There is more in `index.html` and `tables.md`.\n"
        text += f"{block}\n\n"
    return text[:-1]


def tables(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        blocks.append(f"## {markdown(section.title or 'The whole run')}")
        blocks += map(_table, section.tables)
    return "\n\n".join(blocks) + "\n"


def _summary(digest: Digest, runs: Sequence[Run]) -> Iterator[str]:
    word, why = answers.outcome(digest)
    yield f"## metricbench: {markdown(digest.run.manifest.name)}"
    yield f"**{word}.** {markdown(why)} {markdown(machine(digest.run.manifest))}."
    for metric, paragraphs in answers.fastest(digest).items():
        yield f"**{markdown(metric)}**: {markdown(' '.join(paragraphs))}"
    if faults := answers.faults(digest):
        yield "\n".join(f"- {markdown(fault)}" for fault in faults)
    yield from (f"> {markdown(notice)}" for notice in (*notices(digest), *history.caveats(runs)))
    for failure in failures(digest):
        if not failure.allowed:
            yield markdown_block("\n       ".join([failure.headline, *failure.details]))
    shown = (timings.winners(digest), *history.before_and_after(digest, runs))
    yield from (_table(table) for table in shown if table.rows)


def _table(table: Table) -> str:
    count = len(table.columns)
    rows = [
        list(map(markdown, table.columns)),
        ["---:" if numeric else ":---" for numeric in table.numeric],
        *([markdown(cell.text) for cell in row] + [""] * (count - len(row)) for row in table.rows),
    ]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([f"**{markdown(table.title)}**", grid, *map(markdown, table.notes)])
