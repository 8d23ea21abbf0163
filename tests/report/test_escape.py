"""Users' names and error texts stay text in every output. The page's turn comes in test_page.py."""

import csv
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from metricbench.report import escape
from tests.report.runs import HOSTILE, printed

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = st.text("\\`*_[]()<>|&~$#@:!-+=.%^{} a1\n", min_size=1, max_size=12)
SEEDED = settings(derandomize=True, max_examples=150, deadline=None, database=None)
VISIBLE = [*HOSTILE[:4], r"\x1b[2J\u202eevil name 日本語", HOSTILE[5]]
COMMANDS = {
    *("begin", "end", "centering", "small", "caption", "resizebox", "ifdim", "width", "linewidth", "else"),
    *("fi", "toprule", "midrule", "bottomrule", "multicolumn", "parbox", "raggedright", "strut", "clearpage"),
    *("times", "pm", "dag", "dots", "smallskip", "label"),
}


def inline_texts(source):
    """What a reader sees in each paragraph and cell, which must hold no markup but our bold."""
    tokens = MARKDOWN.parse(source)
    assert "html_block" not in {token.type for token in tokens}
    lines = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for line in lines for part in line} <= {"text", "strong_open", "strong_close"}
    return ["".join(part.content for part in line).replace("\u2060", "") for line in lines]


@SEEDED
@given(MARKUP.filter(str.strip))
def test_markdown_shows_any_text_as_it_is(text):
    seen, escaped = escape.printable(text).strip(), escape.markdown(text)
    assert inline_texts(escaped) == [seen]
    assert inline_texts(f"| {escaped} | b |\n|---|---|") == [seen, "b"]


@SEEDED
@given(MARKUP)
def test_no_text_closes_a_markdown_block(text):
    [block] = MARKDOWN.parse(escape.markdown_block(f"```\n{text}"))
    assert block.content == f"```\n{text}\n"


def test_markdown_mentions_and_links_nobody():
    assert not re.search(r"@you|://|#12|:smile:", escape.markdown("@you https://a.invalid #12 :smile:"))


@pytest.mark.slow
def test_markdown_exports(hostile_report):
    assert set(VISIBLE) <= set(inline_texts((hostile_report / "tables.md").read_text()))
    assert any(HOSTILE[0] in text for text in inline_texts((hostile_report / "summary.md").read_text()))


def test_latex_has_only_our_commands_and_whole_rows(hostile_report):
    source = (hostile_report / "tables.tex").read_text().partition("\n")[2]
    assert r"\$\textbackslash{}frac\{a\_b\$ 100\% \#1 \& \{x\} \textasciitilde{}\textasciicircum{}" in source
    bare = re.sub(r"\\[\\&%$#_{}]|\$\\(times|pm)\$|\{%\n", lambda found: "{" * (found[0] == "{%\n"), source)
    assert {name for name in re.findall(r"\\([a-z]+)", bare) if not name.startswith("text")} <= COMMANDS
    assert not re.search(r"[%$#_^~]", re.sub(r"\\label\{[a-z0-9_.:-]+\}", "", bare))
    assert bare.count("{") == bare.count("}")
    tables = re.findall(r"\\begin\{tabular\}\{(\w+)\}\n(.*?)\\end\{tabular\}", bare, re.DOTALL)
    assert tables
    for columns, body in tables:
        for row in (line for line in body.splitlines() if not line.endswith("rule")):
            spanned = sum(int(count) - 1 for count in re.findall(r"\\multicolumn\{(\d+)\}", row))
            assert row.count("&") + 1 + spanned == len(columns)


@pytest.mark.parametrize("name", ["summary", "samples", "verdicts", "profiles"])
def test_no_spreadsheet_cell_is_a_formula(hostile_report, name):
    with (hostile_report / f"{name}.csv").open(newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert any(HOSTILE[1] in cell for cell in cells)
    assert all(cell.isprintable() for cell in cells)
    assert not [cell for cell in cells if re.match(r"\s*([=+@]|-(?![\d.e-]+$))", cell)]


def test_plot_labels_are_not_read_as_mathematics(hostile_report):
    [figure] = hostile_report.glob("figures/times.*.svg")
    labels = set(ElementTree.parse(figure).getroot().itertext())
    assert {HOSTILE[2], HOSTILE[3], f"{HOSTILE[0]} †"} <= labels


@pytest.mark.parametrize("verbose", [False, True])
def test_the_terminal_is_not_steered(hostile, verbose):
    text = printed(hostile, 120, verbose=verbose)
    assert all(name in " ".join(text.split()) for name in VISIBLE)
    assert text.replace("\n", "").isprintable()


def test_file_names_are_plain_and_stay_in_the_report(hostile, hostile_report):
    assert list(hostile.path.parent.iterdir()) == [hostile.path]
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", file.name) for file in hostile_report.rglob("*"))
