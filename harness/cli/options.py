"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..backends import DEVICES, FRAMEWORKS


def _option(flag: str, metavar: str, text: str) -> object:
    return Option(flag, metavar=metavar, help=text, show_default=False)


Config = Annotated[str | None, Argument(help="A TOML file, or the name of a shipped config.")]
Plugins = Annotated[
    list[str] | None,
    _option(
        "--plugin", "FILE", "A Python file that registers your code, or an audit's recording. Repeatable."
    ),
]
Metrics = Annotated[list[str] | None, _option("--metric", "NAME", "A metric, or all. Repeatable.")]
Impls = Annotated[list[str] | None, _option("--impl", "NAME", "An implementation. Repeatable.")]
WorldSizes = Annotated[
    list[str] | None, _option("--world-size", "N", "A number of ranks, or all: one a GPU. Repeatable.")
]
Workloads = Annotated[list[str] | None, _option("--workload", "NAME", "A workload. Repeatable.")]
TotalRows = Annotated[
    list[str] | None,
    _option("--total-rows", "N", "Time a round of N rows on all ranks together, such as 1e6. Repeatable."),
]
Scenarios = Annotated[
    list[str] | None, _option("--scenario", "NAME", "A scenario, or quick, or all. Repeatable.")
]
Predictions = Annotated[
    str | None, _option("--predictions", "FILE", "Saved predictions (.npz, .pt or .csv) as the workload.")
]
Columns = Annotated[
    list[str] | None,
    _option("--column", "INPUT=NAME", "The file's column for an input, as in preds=probability. Repeatable."),
]
Device = Annotated[str | None, _option("--device", "|".join(("auto", *DEVICES)), "Where the inputs are.")]
Backend = Annotated[
    str | None, _option("--backend", "|".join(("auto", *FRAMEWORKS)), "What the ranks merge through.")
]
Out = Annotated[Path | None, _option("--out", "DIR", "The folder to write to.")]
Resume = Annotated[bool, Option("--resume", help="Finish the run in --out, or the config's latest.")]
Strict = Annotated[bool, Option("--strict", help="Fail on an inconclusive timing too.")]
Verbose = Annotated[bool, Option("--verbose", help="Print every table, the profiles and all details.")]
