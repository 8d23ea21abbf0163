"""The manual's examples and links. tests/manual.py describes the blocks.

A page's `python`, `toml` and `sh` blocks run here, in order and in one folder. Its `console` commands, and
the files that they name, take too long: they are only parsed here, and `make manual-check` runs them.
"""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from itertools import groupby
from pathlib import Path
from unittest.mock import patch

import pytest
from typer.main import get_command

from metricbench.cli.commands import app
from metricbench.config import read
from metricbench.study.setup import set_up
from tests.manual import BLOCK, PAGES, ROOT, blocks, save_the_readme_s_plugin
from tests.program import metricbench

MAKE_TARGETS = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
BRIEF = """
timing = { launches = 1, rounds = 1 }
verify.scenarios = []
profile.enabled = false
gate = { threshold = 0.9, budget_seconds = 1 }
"""

# tests/pytest_plugin runs that page's examples, under a pytest of their own.
WITH_EXAMPLES = [
    name
    for name, page in PAGES.items()
    if re.search(r"^```(python|toml|sh)$", page.read_text(), re.MULTILINE) and name != "docs/pytest.md"
]


def plan(request, kind, *_, **__):
    return bool(set_up(request, kind).plan.world_sizes)


def run_command(words):
    """What tries a reader's plug-in runs, with few rounds. The long studies are planned, and no more."""
    if words[0] == "compare":
        for folder in words[1:3]:
            shutil.copytree(ROOT / "tests/fixtures/format-1", folder)
    if words[0] == "check":
        for arguments in (
            "init -qb main",
            "add .",
            "-c user.name=a -c user.email=a@example.org commit -qm a",
        ):
            subprocess.run(["git", *arguments.split()], check=True)
    if words[0] in ("run", "verify", "check") and "--plugin" in words:
        Path("brief.toml").write_text(BRIEF)
        return metricbench(*words, *["brief.toml", "--world-size", "2"] * (words[0] != "verify"))
    with patch("metricbench.cli.nodes.run_on_all_nodes", plan):
        return metricbench(*words)


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_work(name):
    save_the_readme_s_plugin(Path())
    page = blocks(PAGES[name].read_text())
    in_console = {word for block in page for command in block.commands for word in shlex.split(command.line)}
    for number, block in enumerate(page):
        file = Path(block.file or f"example_{number}.{block.language}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(block.text)
        if block.file in in_console:
            continue
        if block.language == "python" and not block.file:
            runpy.run_path(str(file.resolve()), run_name="__main__")
        elif block.language == "python" and "__main__" in block.text:
            subprocess.run([sys.executable, file], check=True)
        elif block.language == "toml":
            assert plan(read(file), "run")
        elif block.language == "sh":
            for program, *words in filter(
                None, (shlex.split(line, comments=True) for line in block.text.split("\n"))
            ):
                if program == "metricbench":
                    assert run_command(words) == 0, words
                else:
                    assert (program, words[0] in MAKE_TARGETS) == ("make", True)


def parse(line):
    """Raises if the shell could not split the line, or if it names a command, flag or target that we lack."""
    lexer = shlex.shlex(line.replace("\\\n", ""), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for _, group in groupby(lexer, key=lambda word: word in ("|", "||", "&&", ";", ">", ">>", ">&")):
        program, *words = group
        if program == "make":
            assert words[0] in MAKE_TARGETS
        elif program == "metricbench" and "--help" not in words:
            get_command(app).commands[words[0]].make_context(words[0], words[1:])


@pytest.mark.parametrize("name", PAGES)
def test_files_and_console_commands_parse(name):
    for block in blocks(PAGES[name].read_text()):
        if block.language == "python":
            compile(block.text, block.file or name, "exec")
        elif block.language == "toml":
            tomllib.loads(block.text)
        for command in block.commands:
            parse(command.line)


@pytest.mark.parametrize(
    "line",
    [
        "metricbench runs",
        "cd a && metricbench run --plugins a.py",
        "metricbench check",
        "make none",
        "echo 'a",
    ],
)
def test_a_command_that_cannot_work_does_not_parse(line):
    with pytest.raises(Exception, match=r"runs|--plugins|base|none|quotation"):
        parse(line)


def test_no_file_holds_the_markers_of_a_merge_conflict():
    folders = ("docs", "harness", "impls", "configs", "scripts", "tests", ".ci")
    files = [*ROOT.iterdir(), *(file for folder in folders for file in (ROOT / folder).rglob("*"))]
    marker = re.compile(rb"\n([<>|]{7} |={7}\n)")
    sources = [file for file in files if file.suffix != ".pyc" and file.is_file()]
    assert [file for file in sources if marker.search(b"\n" + file.read_bytes())] == []


@pytest.mark.parametrize("name", [name for name in PAGES if name != "docs/architecture.md"])
def test_a_page_opens_with_its_purpose_and_an_example_with_its_output(name):
    text = PAGES[name].read_text()
    assert re.match(r"# .+\n\n(?![#|>!<]|```|[-*] |\d+\. )\S", text), "no paragraph follows the title"
    prose = BLOCK.sub(lambda block: " " * len(block[0]), text)
    headings = [heading.start() for heading in re.finditer("^## ", prose, re.MULTILINE)]
    opening = [block for block in blocks(text[: [*headings, None, None][1]]) if not block.not_run]
    assert any(command.shows_output for block in opening for command in block.commands)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_every_link_leads_somewhere(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\((docs/\w+\.md)", PAGES["README.md"].read_text())) == set(PAGES) - {"README.md"}
