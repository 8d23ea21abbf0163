"""Reads the manual's pages, for tests/test_manual.py and for `make manual-check`.

A block whose first line is `# name.py` is a file that the reader saves. A `console` block holds `$ command`
lines, each followed by its output, in which `...` stands for any text. A comment on the line above a
`console` block can say one of two things:

    <!-- not run: REASON -->   The block needs what a small machine lacks, such as a GPU or ten minutes.
    <!-- varies: PATTERN -->   The lines that match this regular expression differ by chance.
"""

import glob
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {str(page.relative_to(ROOT)): page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
BLOCK = re.compile(
    r"^(?:<!-- (?:not run: (?P<not_run>[^\n]+)|varies: (?P<varies>[^\n]+)) -->\n+)?"
    r"```(?P<language>\w*)\n(?P<text>.*?)^```",
    re.DOTALL | re.MULTILINE,
)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
_COMMIT_OR_NUMBER = re.compile(
    r"\b[0-9a-f]{7,40}\b|[-+−<>]?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?(?:\s*(?:[nµμm]?s|min|[KMG]i?B|B)\b)?"
)


@dataclass(frozen=True)
class Command:
    line: str
    shown: list[str]
    """The lines of output that the page shows, with `...` in place of those that vary."""

    @property
    def shows_output(self):
        return any(line.replace("...", "").strip() for line in self.shown)

    def difference_from(self, output):
        """Where the page departs from the real output, or None if it does not."""
        if self.line == "echo $?":
            return None if output.split() == self.shown else "the exit code differs"
        if not self.shows_output or _matches(self.shown, output):
            return None
        for count, line in enumerate(self.shown, 1):
            if not _matches([*self.shown[:count], "..."], output):
                return f"the output does not go on with this line of the page:\n{line}"
        return "the output goes on after the page's last line, so end the block with `...`"


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    not_run: str | None = None
    varies: str | None = None

    @property
    def file(self):
        named = re.match(r"# ([\w/]+\.\w+)\n", self.text)
        return named and named[1]

    @property
    def commands(self):
        if self.language != "console":
            return []
        _, *parts = _COMMAND.split(self.text)
        return [
            Command(line, [self._unless_it_varies(shown) for shown in output.splitlines()])
            for line, output in zip(parts[::2], parts[1::2], strict=True)
        ]

    def save(self, folder):
        (folder / self.file).parent.mkdir(parents=True, exist_ok=True)
        (folder / self.file).write_text(self.text)

    def _unless_it_varies(self, line):
        return "..." if self.varies and re.search(self.varies, line) else line


def blocks(text):
    return [Block(**found.groupdict()) for found in BLOCK.finditer(text)]


def save_the_readme_s_plugin(folder):
    """Any page may use `my_metrics.py` without showing it again."""
    next(block for block in blocks(PAGES["README.md"].read_text()) if block.file == "my_metrics.py").save(
        folder
    )


def _matches(shown, output):
    pieces = map(_masked, re.split(r"\.\.\.(?!\.)", "\n".join(shown)))
    return fnmatchcase(_masked(output), "*".join(map(glob.escape, pieces)))


def _masked(text):
    """Leaves out what differs between runs: numbers, units, commits, white space and the lengths of rules."""
    text = re.sub(r"\s+|─+|[-=_]{3,}", "", _COMMIT_OR_NUMBER.sub("#", text))
    return re.sub("#+", "#", text)
