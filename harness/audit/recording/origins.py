"""Names metrics and passes by the place in the script that made them."""

import sys
from collections import Counter
from functools import cache
from pathlib import Path
from traceback import walk_stack

from ...module_paths import in_standard_library, is_installed
from ..events import Origin, Stack


class Origins:
    def __init__(self) -> None:
        self._made: Counter[object] = Counter()

    def next(self, kind: type | str) -> Origin:
        place = kind if isinstance(kind, str) else kind.__name__, script_stack()
        self._made[place] += 1
        return Origin(*place, self._made[place] - 1)


def script_stack() -> Stack:
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    theirs = (one for one in frames if not str(one.f_globals.get("__name__")).startswith("metricbench."))
    return tuple((file, one.f_lineno) for one in theirs if (file := script_file(one.f_code.co_filename)))


@cache
def script_file(name: str) -> str | None:
    """Return the full path of a file of the script, or None for a library's file or generated code."""
    if name.startswith("<") or is_installed(name) or in_standard_library(name):
        return None
    return str(Path(name).resolve())
