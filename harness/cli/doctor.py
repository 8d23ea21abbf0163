"""`metricbench doctor`: runs each implementation once, and says why any is skipped or broken."""

from typing import Literal

from rich.console import Console
from rich.text import Text

from ..backends import refusal
from ..config import Request
from ..errors import MachineFault
from ..launch import JobFailed, Launcher
from ..report import units
from ..report.tables.model import Cell, Tone
from ..report.terminal import layout
from ..store import Environment
from ..study.inventory import ImplementationInfo
from ..study.setup import discover
from ..study.smoke_tests import try_collectives, try_implementation

_State = Literal["ready", "skipped", "broken"]
_TONES: dict[_State, Tone] = {"ready": "good", "skipped": "warn", "broken": "bad"}


def diagnose(request: Request) -> bool:
    """Print a line for each check, and return whether none is broken. A skipped one does not count."""
    launcher, inventory = discover(request)
    rows = [("two ranks", *_two_ranks(launcher))]
    backend = inventory.environment.backend
    for name in dict.fromkeys(
        info.name for info in inventory.implementations if info.takes_part_unnamed(backend)
    ):
        first = next(info for info in inventory.implementations if info.name == name)
        rows.append((name, *_implementation(launcher, first)))
    console = Console()
    for line in _describe(inventory.environment).split("\n"):
        layout.write(layout.paragraph(line, console.width, hang=2) or [Text()], console)
    cells = [[Cell(name), Cell(state, tone=_TONES[state]), Cell(detail)] for name, state, detail in rows]
    layout.write(layout.descriptions(cells, console.width), console)
    return all(state != "broken" for _, state, _ in rows)


def _describe(machine: Environment) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    return (
        f"CPU: {machine.cpu}, {units.counted(machine.cores, 'core')}, {units.size(machine.memory_bytes)}\n"
        f"GPU: {', '.join(machine.gpus) or 'none in use, so ranks run on the CPU'}\nVersions: {versions}\n"
    )


def _two_ranks(launcher: Launcher) -> tuple[_State, str]:
    try:
        return "ready", f"two processes can exchange tensors over {launcher.run(2, try_collectives)[0]}"
    except JobFailed as failed:
        return "broken", failed.failure.reason
    except MachineFault as fault:
        return "broken", str(fault)


def _implementation(launcher: Launcher, info: ImplementationInfo) -> tuple[_State, str]:
    if launcher.device not in info.devices:
        return "skipped", ". ".join(refusal(info.devices))
    try:
        (skip_reason,) = launcher.run(1, try_implementation, info.metric, info.name)
    except JobFailed as failed:
        return "broken", failed.failure.reason
    except MachineFault as fault:
        return "broken", str(fault)
    return ("skipped", skip_reason) if skip_reason else ("ready", "")
