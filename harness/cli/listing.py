"""`metricbench list`: prints everything that a config or a flag can name."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from ..backends import BACKENDS
from ..config import Request, shipped
from ..report.tables.model import Cell, TextTable
from ..report.terminal import layout
from ..study.inventory import Inventory
from ..study.setup import discover
from ..verification.scenarios import SCENARIOS
from ..workloads.specs import SPECS


def show(request: Request) -> None:
    _, inventory = discover(request)
    console = Console()
    _print_matrix(console, inventory)
    users = {
        name: f"Your own workload, which yields {kind} inputs." for name, kind in inventory.workloads.items()
    }
    _print_pairs(
        console,
        "Workloads, which supply the batches (--workload)",
        ({name: spec.summary for name, spec in SPECS.items()} | users).items(),
    )
    summaries = (
        (name, file.read_text("utf-8").partition("\n")[0].lstrip("# ")) for name, file in shipped().items()
    )
    _print_pairs(console, "Configs (metricbench run NAME)", summaries)
    strategies = dict.fromkeys(sync for info in inventory.implementations for sync in info.syncs)
    _print_names(console, "Sync strategies, which merge the ranks' states (the axis sync)", strategies)
    scenarios = ((f"{name}*" if one.quick else name, one.summary) for name, one in SCENARIOS.items())
    _print_pairs(console, "Scenarios (--scenario). Those with a * make up the set quick", scenarios)


def _print_matrix(console: Console, inventory: Inventory) -> None:
    """Print which implementation has which metric. Columns are numbered, as the names would not fit."""
    devices = {info.name: info.devices for info in inventory.implementations}
    implemented = {(info.metric, info.name) for info in inventory.implementations}
    numbers = {name: str(number) for number, name in enumerate(devices, 1)}
    legend = ((numbers[name], name + _only_on(devices[name])) for name in devices)
    _print_pairs(console, "Implementations (--impl)", legend)
    rows = [
        [
            Cell(f"  {metric}"),
            Cell(definition.inputs),
            *(Cell("x" if (metric, name) in implemented else ".") for name in devices),
        ]
        for metric, definition in inventory.definitions.items()
    ]
    table = TextTable("", ["  metric", "kind of input", *numbers.values()], rows)
    heading = "Metrics (--metric). An x means that the implementation with that number has the metric"
    lines = [*layout.paragraph(heading, console.width, "bold"), *layout.table(table, console.width)]
    layout.write([*lines, Text()], console)


def _only_on(devices: tuple[str, ...]) -> str:
    hardware = " or ".join(BACKENDS[one].hardware for one in devices)
    return "" if set(devices) == set(BACKENDS) else f" ({hardware} only)"


def _print_pairs(console: Console, title: str, pairs: Iterable[tuple[str, str]]) -> None:
    rows = [[Cell(f"  {name}"), Cell(summary)] for name, summary in pairs]
    heading = layout.paragraph(title, console.width, "bold")
    layout.write([*heading, *layout.descriptions(rows, console.width), Text()], console)


def _print_names(console: Console, title: str, names: Iterable[str]) -> None:
    lines = layout.paragraph(", ".join(names), console.width, indent=2)
    layout.write([Text(title, "bold"), *lines, Text()], console)
