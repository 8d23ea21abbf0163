"""Writes a failure as a script that starts its own ranks, and exits with 1 while the fault is there.

`steps` and `literals` write the program, and `construction` the code that builds the metric. `inlining`
copies in what those call from `runtime`, so that a library's reproducer needs nothing of metricbench.
"""

import re
import textwrap
from collections.abc import Iterable

from ...backends import CUDA
from ...judge import values
from ...launch import Launcher
from ...store import Subject
from .. import input_modes, operations, side_effects
from ..outcome import Outcome
from ..program import Build
from . import runtime
from .construction import Construction, find_construction
from .inlining import Inliner
from .literals import BatchWriter
from .steps import statements

_WIDTH = 110
_DEADLOCK_SECONDS = 10
_BETWEEN_NUMBERS = re.compile(r"(?<=[\d\])],) (?=[-\d\[]|torch\.|filled\()")

_CREATE = """\
def create(device, params, group=None):
    rank, world_size = place(group)
    where = dict(device=device, rank=rank, world_size=world_size, group=group, backend={backend!r})
    ctx = Context(**where, params=params, sync={sync!r})
    return {expression}"""


class Reproducers:
    def __init__(self, launcher: Launcher, subject: Subject) -> None:
        self._launcher = launcher
        self._subject = subject
        self._construction: Construction | None = None

    def write(self, path: str, scenario: str, outcome: Outcome, reason: str) -> dict[str, bytes]:
        """Return the script under `path`, and beside it a file with the batches that it cannot list."""
        program, device = outcome.program, self._launcher.device
        params = next(dict(step.params) for step in program.steps if isinstance(step, Build))
        construction = self._construction = self._construction or find_construction(
            self._launcher, self._subject, params
        )
        batches = BatchWriter(CUDA.device if program.setting == "nccl-rules" else device)
        preparation, imports = construction.preparation, {"import torch"}
        if program.setting == "nccl-rules":
            preparation = ["device = under_nccl_rules(device)", *preparation]
            imports.add("from metricbench.reproduce import under_nccl_rules")
        play = "def play(rank, device):\n" + _indented(preparation, statements(outcome, batches))
        joined = ", joined=False" if program.setting == "no-group" else ""
        seeds = self._launcher.hash_seeds(program.world_size)
        # A recording's code is confined in forked ranks alone.
        hashed = f", hash_seeds={seeds}" if len(set(seeds)) > 1 and not self._launcher.confinement else ""
        start = (
            f"run(play, {program.world_size}, {device!r}, seconds={self._seconds(outcome):g}{joined}{hashed})"
        )
        backend = self._launcher.backend
        support = Inliner(backend.version_of)
        support.add(runtime.__name__, runtime.place.__name__)
        support.add_named_in(
            f"{play}\n{start}",
            [one.__name__ for one in (input_modes, operations, side_effects, runtime, values)],
        )
        for fault in program.remedies:
            support.add(fault.apply.__module__, fault.apply.__name__)
        for kind in sorted(batches.classes, key=str):
            support.add(kind.__module__, kind.__name__)
        imports |= construction.imports | support.imports
        parts = [
            self._header(scenario, outcome, reason)
            + "\n\n"
            + "\n".join(sorted(imports, key=lambda one: (one[0] == "f", one))),
            play,
            _CREATE.format(
                backend=backend.framework, sync=construction.sync, expression=construction.expression
            ),
            *construction.definitions,
            *support.definitions,
            f'if __name__ == "__main__":\n    {start}',
        ]
        files = {path: ("\n\n\n".join(parts) + "\n").encode()}
        return files | ({f"{path.removesuffix('.py')}.pt": batches.file()} if batches.stored else {})

    def _seconds(self, outcome: Outcome) -> float:
        """Choose the script's timeout: a short one for a deadlock, and otherwise the run's own."""
        states = {rank.state for rank in outcome.failure.ranks} if outcome.failure else set()
        deadlock = "blocked" in states and states <= {"blocked", "returned"}
        return _DEADLOCK_SECONDS if deadlock else self._launcher.timeout

    def _header(self, scenario: str, outcome: Outcome, reason: str) -> str:
        """Write the opening comment, which users' names and messages cannot break out of."""
        subject = self._subject
        paragraphs = [
            f"{subject.contender.label}, {subject.metric.label}, scenario {scenario}: {outcome.status}",
            "",
            reason,
            "",
            "Run this file with python. It starts its own ranks, and each takes the steps in play(). It "
            "exits with 1 while the fault is there, with 0 once it is gone, and with 3 if a value cannot be "
            "judged. If a step hangs, each rank prints its stack. To set how long they wait first, give the "
            "number of seconds as an argument.",
        ]
        printable = ("".join(one if one.isprintable() else " " for one in text) for text in paragraphs)
        lines = (line for text in printable for line in textwrap.wrap(text, _WIDTH - 2) or [""])
        # Python reads the file's encoding from a comment in the first two lines, so those are ours.
        return "\n".join(f"# {line}".rstrip() for line in ("Shows a fault in a metric.", "", *lines))


def _indented(preparation: Iterable[str], steps: Iterable[str]) -> str:
    lines = [f"    {line}" for line in preparation]
    for step in steps:
        # Only lists of numbers are folded. A line with quotes may hold a user's text, and stays whole.
        pieces = [step] if re.search("['\"]", step) else _BETWEEN_NUMBERS.split(step)
        lines.append(f"    {pieces[0]}")
        for piece in pieces[1:]:
            if len(lines[-1]) + len(piece) < _WIDTH:
                lines[-1] += f" {piece}"
            else:
                lines.append(" " * (8 + len(step) - len(step.lstrip())) + piece)
    return "\n".join(lines)
