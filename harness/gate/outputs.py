"""Shows the gate's result in a terminal, and writes it as Markdown, JUnit XML and JSON."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args
from xml.etree import ElementTree

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..analysis.judgement import Check, Judgement, Rule
from ..errors import UsageError
from ..report import escape
from ..store import Run
from ..store.records import MANIFEST
from .wording import TIME_COLUMNS, GateResult, explain, sections, time_rows

MARKDOWN, JUNIT, JSON = "summary.md", "junit.xml", "gate.json"
JSON_VERSION = 1

# GitHub refuses a comment of more than 65,536 characters.
_SECTION_CHARACTERS = 8_000
_TABLE_CHARACTERS = 20_000
_LINE_CHARACTERS = 600
_COLOURS = {"slower": "bold red", "inconclusive": "yellow", "faster": "green"}


def check_free(out: Path, *folders: str) -> None:
    """Raise `UsageError` if `out` is a file, or already holds results or one of `folders`."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out}: is a file. Give a folder as --out.")
    for name in (MARKDOWN, JUNIT, JSON, MANIFEST, *folders):
        if (out / name).exists():
            raise UsageError(f"{out}: already holds results ({name}). Choose another --out.")


def write(result: GateResult, out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, render in ((MARKDOWN, markdown), (JUNIT, junit), (JSON, as_json)):
            (out / name).write_text(render(result), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{out}: cannot be written: {error.strerror}. Choose another --out.") from None


def show(result: GateResult, console: Console) -> None:
    if rows := time_rows(result.judgement):
        table = Table(*(Column(name, overflow="fold") for name in TIME_COLUMNS), box=None, pad_edge=False)
        for row in rows:
            table.add_row(*(Text(escape.printable(cell)) for cell in row), style=_COLOURS.get(row[0]))
        console.print(table)
    # Reversed, so that the reasons for a failure end up beside the verdict, where a log is read first.
    for heading, lines in reversed(sections(result.judgement)):
        console.print(Text(f"\n{heading}", style="bold"))
        for line in lines:
            console.print(Text(f"  {escape.printable(line)}"), soft_wrap=True)
    verdict = escape.printable(f"{result.headline}. {result.totals}")
    style = "bold green" if result.judgement.ok else "bold red"
    console.print(Text(f"\n{verdict}", style=style), soft_wrap=True)


def markdown(result: GateResult) -> str:
    parts = [f"## metricbench: {escape.markdown(result.headline)}", result.totals]
    for heading, lines in sections(result.judgement):
        short = (line if len(line) <= _LINE_CHARACTERS else f"{line[:_LINE_CHARACTERS]}…" for line in lines)
        bullets = [f"- {escape.markdown(line)}" for line in short]
        parts += [f"### {heading}", _truncate(bullets, _SECTION_CHARACTERS)]
    if rows := time_rows(result.judgement):
        head = f"{_row(TIME_COLUMNS)}\n{'|---' * len(TIME_COLUMNS)}|"
        table = f"{head}\n{_truncate([_row(row) for row in rows], _TABLE_CHARACTERS)}"
        parts += ["<details><summary>All timings</summary>", table, "</details>"]
    return "\n\n".join(parts) + "\n"


def junit(result: GateResult) -> str:
    judgement = result.judgement
    root = ElementTree.Element("testsuites", name="metricbench")
    for rule in get_args(Rule):
        if checks := [check for check in judgement.checks if check.rule == rule]:
            suite = ElementTree.SubElement(root, "testsuite", name=rule)
            suite.extend(_test_case(check, judgement) for check in checks)
    suite = ElementTree.SubElement(root, "testsuite", name="gate")
    whole = ElementTree.SubElement(suite, "testcase", classname="gate", name="the check could be made")
    if judgement.problems:
        ElementTree.SubElement(whole, "failure", message=escape.printable(" ".join(judgement.problems)))
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
        element.set("errors", "0")
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document.decode() + "\n"


def as_json(result: GateResult) -> str:
    judgement = result.judgement
    content = {
        "format_version": JSON_VERSION,
        "passed": judgement.ok,
        "strict": judgement.strict,
        "base": {"name": result.base_name, **_side(result.base)},
        "new": _side(result.new),
        "problems": judgement.problems,
        "notes": judgement.notes,
        "checks": [
            {**asdict(check), "detail": explain(check), "fails": judgement.fails(check)}
            for check in judgement.checks
        ],
    }
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def _test_case(check: Check, judgement: Judgement) -> ElementTree.Element:
    element = ElementTree.Element(
        "testcase",
        classname=escape.printable(f"{check.rule}.{check.metric}.{check.contender}"),
        name=escape.printable(": ".join(filter(None, (check.where, check.what)))),
    )
    text = escape.printable(": ".join(filter(None, (check.outcome, explain(check)))))
    if judgement.fails(check):
        ElementTree.SubElement(element, "failure", type=check.outcome, message=text).text = text
    elif check.outcome in ("inconclusive", "allowed", "known failure"):
        ElementTree.SubElement(element, "skipped", message=text)
    elif text != "same":
        ElementTree.SubElement(element, "system-out").text = text
    return element


def _side(run: Run) -> dict[str, Any]:
    fields = run.manifest.model_dump(mode="json", include={"commit", "sources", "environment"})
    return {"run": str(run.path), **fields}


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(escape.markdown, cells))} |"


def _truncate(lines: list[str], characters: int) -> str:
    for kept, line in enumerate(lines):
        characters -= len(line) + 1
        if characters < 0:
            return "\n".join([*lines[:kept], "", f"{len(lines) - kept} more are in {JSON}."])
    return "\n".join(lines)
