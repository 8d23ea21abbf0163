"""Finds a config file and parses it, with advice on common mistakes in its syntax."""

import os
import re
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

import webencodings

from ..errors import UsageError, suggest
from .limits import MOST_CONFIG_BYTES

_COMMON_MISTAKES = (
    (r"\0", "Save the file as UTF-8."),
    (r"[\u2018\u2019\u201c\u201d]", 'Use straight quotes ("), not curly ones.'),
    (r"[\u00a0\u2007\u202f\u200b\u3000\ufeff]", "The line holds an invisible or no-break space. Retype it."),
    (r"\b(True|False|TRUE|FALSE)\b", "Write true and false in lower case."),
    (r'"[^"]*\\', "In double quotes \\ starts an escape. Write the path with / or in single quotes."),
    (r"^\s*[\w-]+\s*:", "Write key = value, with = in place of the colon."),
    (r"=\s*\d+,\d", "Write a decimal point in a number, and put a list in [brackets]."),
    (r"=\s*\[?\s*(?!true|false)[A-Za-z]", "Put text in double quotes."),
)


def shipped() -> dict[str, Path]:
    """Return the path of each config that comes with metricbench, by name."""
    folder = Path(str(resources.files("metricbench.configs")))
    return {file.stem: file for file in sorted(folder.glob("*.toml"))}


def locate(config: str | os.PathLike[str]) -> Path:
    """Return the file at this path if there is one, and otherwise the shipped config of this name."""
    path, known = Path(config), shipped()
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 - Path.exists raises on a very long name
        return path
    if str(config).lower() in known:
        return known[str(config).lower()]
    if os.path.isdir(path):  # noqa: PTH112
        raise UsageError(
            f"{config}: is a folder. Give a TOML file, or the name of a shipped config: {', '.join(known)}."
        )
    if path.suffix or len(path.parts) > 1:
        raise UsageError(f"{config}: no such file.")
    raise UsageError(f'no file or shipped config "{config}". {suggest(str(config), known)}')


def parse(path: Path) -> dict[str, Any]:
    text = _text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path}: is not valid TOML: {error}. {_advice_on_syntax(text, str(error))}".strip()
        ) from None
    except (RecursionError, ValueError):
        raise UsageError(f"{path}: holds a value that is too long or too deeply nested.") from None


def _text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(MOST_CONFIG_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    if len(content) > MOST_CONFIG_BYTES:
        raise UsageError(f"{path}: is over {MOST_CONFIG_BYTES >> 20} MiB, the most that a config may be.")
    try:
        text, _ = webencodings.decode(content, "utf-8", "strict")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8 text. Save the file as UTF-8.") from None
    return re.sub(r"\r+\n?", "\n", text)


def _advice_on_syntax(text: str, problem: str) -> str:
    place = re.search(r"at line (\d+)", problem)
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    return next((advice for pattern, advice in _COMMON_MISTAKES if re.search(pattern, line[:1000])), "")
