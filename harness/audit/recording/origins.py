"""Names metrics and passes by the place in the script that made them."""

import sys
from collections import Counter
from functools import cache
from pathlib import Path
from types import FrameType

from ...launch.module_paths import in_standard_library, is_installed
from ..events import Origin


class Origins:
    def __init__(self) -> None:
        self._made: Counter[object] = Counter()

    def next(self, kind: type) -> Origin:
        stack = []
        frame: FrameType | None = sys._getframe()
        while frame:
            ours = str(frame.f_globals.get("__name__")).startswith("metricbench.")
            if not ours and (file := _script_file(frame.f_code.co_filename)):
                stack.append((file, frame.f_lineno))
            frame = frame.f_back
        place = kind.__name__, tuple(stack)
        self._made[place] += 1
        return Origin(*place, self._made[place] - 1)


@cache
def _script_file(name: str) -> str | None:
    """Return the full path of a file of the script, or None for a library's file or generated code."""
    if name.startswith("<") or is_installed(name) or in_standard_library(name):
        return None
    return str(Path(name).resolve())
