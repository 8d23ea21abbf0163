"""`make manual-check`: runs the commands that the manual shows, and compares their output with the page's.

Each page gets an empty folder and one shell, as its reader would have. tests/manual.py describes the blocks.
It exits with 1 if any page differs from what its commands print.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option, echo, run

from tests.manual import PAGES, ROOT, blocks, save_the_readme_s_plugin

_ENTRY = re.compile(r"\$ ((?:.*\\\n)*.*)\n((?s:.*?))\n\[exit code (\d+)\]\n")
_ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "COLUMNS": "110",
    "PYTHONUNBUFFERED": "1",  # Keeps the lines of stdout and stderr in the order that a terminal shows.
    **{f"GIT_{role}_NAME": "reader" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "reader@example.org" for role in ("AUTHOR", "COMMITTER")},
}


def main(
    pages: Annotated[
        list[str] | None, Argument(help="Such as `ci` or `docs/ci.md`. By default, all.")
    ] = None,
    out: Annotated[Path, Option(help="Where each page's real output is kept.")] = ROOT / "build/manual",
    again: Annotated[bool, Option(help="Run nothing, and compare with the output kept last time.")] = False,
):
    known = {page.stem: page for page in PAGES.values()}
    names = [Path(page).stem for page in pages or known]
    if unknown := [name for name in names if name not in known]:
        raise BadParameter(f"the manual has no page {', '.join(unknown)}")
    out.mkdir(parents=True, exist_ok=True)
    failed = [name for name in names if not check(known[name], out / f"{name}.txt", again=again)]
    echo(f"These pages differ from their output: {', '.join(failed)}." if failed else "No page differs.")
    echo(f"The real output is in {out}.")
    sys.exit(bool(failed))


def check(page, transcript, *, again=False):
    """Whether every command of the page prints what the page shows."""
    echo(page.name)
    steps = []
    for block in blocks(page.read_text()):
        if block.not_run:
            echo(f"  not run: {block.not_run}")
        else:
            steps.append(block)
    if not again:
        transcript.write_text("".join(play(steps)))
    commands = [command for block in steps for command in block.commands]
    results = read_transcript(transcript)
    if [line for line, _, _ in results] != [command.line for command in commands]:
        echo("  FAILED: the kept output is not that of the page's commands, so run them anew")
        return False
    passed = True
    for command, (line, output, code) in zip(commands, results, strict=True):
        difference = command.difference_from(output)
        if code and not command.shows_output:
            difference = f"it exits with {code}, and the page shows no output"
        if difference:
            echo(f"  FAILED: $ {line}\n{difference}\n---- the real output ----\n{output}")
            passed = False
    return passed


def play(steps):
    """Saves the files and runs the commands in the page's order, and yields the transcript."""
    with (
        tempfile.TemporaryDirectory() as name,
        tempfile.NamedTemporaryFile() as kept,
        subprocess.Popen(
            ["bash"],
            cwd=name,
            env=os.environ | _ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as shell,
    ):
        save_the_readme_s_plugin(Path(name))
        code = 0
        for block in steps:
            if block.file:
                block.save(Path(name))
            for command in block.commands:
                start = time.monotonic()
                # The subshell hands on the last command's exit code, for `echo $?`.
                script = (
                    f"(exit {code}); eval {shlex.quote(command.line)} </dev/null >{kept.name} 2>&1; echo $?"
                )
                print(script, file=shell.stdin, flush=True)
                code = int(shell.stdout.readline())
                echo(f"  {time.monotonic() - start:5.1f} s  $ {command.line}")
                yield f"$ {command.line}\n{Path(kept.name).read_text()}\n[exit code {code}]\n"


def read_transcript(transcript):
    """Each command's line, output and exit code."""
    text = transcript.read_text() if transcript.exists() else ""
    return [(line, output, int(code)) for line, output, code in _ENTRY.findall(text)]


if __name__ == "__main__":
    run(main)
