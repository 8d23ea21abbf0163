"""The manual's examples. A page's blocks run in order in one folder; a first line `# name` saves a block."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from metricbench.config import read
from metricbench.study.setup import set_up
from tests.program import metricbench

ROOT = Path(__file__).parents[1]
PAGES = {str(page.relative_to(ROOT)): page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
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
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    # The README's plug-in, which other pages name too.
    Path("my_metrics.py").write_text(re.search(r"# my_metrics.py\n[^`]*", PAGES["README.md"].read_text())[0])
    for number, (language, text) in enumerate(BLOCK.findall(PAGES[name].read_text())):
        named = re.match(r"# (\w+\.\w+)\n", text)
        file = Path(named[1] if named else f"example_{number}.{language}")
        file.write_text(text)
        if language == "python" and not named:
            runpy.run_path(str(file.resolve()), run_name="__main__")
        elif language == "python" and "__main__" in text:
            subprocess.run([sys.executable, file], check=True)
        elif language == "toml":
            assert plan(read(file), "run")
        elif language == "sh":
            for program, *words in filter(
                None, (shlex.split(line, comments=True) for line in text.split("\n"))
            ):
                if program == "metricbench":
                    assert run_command(words) == 0, words
                else:
                    assert (program, words[0] in targets) == ("make", True)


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
