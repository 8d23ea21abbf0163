"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..backends import DEVICES, FRAMEWORKS


def _option(flag: str, metavar: str, text: str) -> object:
    return Option(flag, metavar=metavar, help=text, show_default=False)


def _list(flag: str, metavar: str, text: str) -> object:
    return _option(flag, metavar, f"{text} Repeat the flag for several.")


Config = Annotated[
    str | None,
    Argument(
        help="A TOML file that describes the study, or the name of a config that comes with metricbench."
    ),
]
Plugins = Annotated[
    list[str] | None,
    _list(
        "--plugin",
        "FILE",
        "Load a Python file that registers your metrics or workloads, or the folder that an audit recorded.",
    ),
]
Metrics = Annotated[
    list[str] | None,
    _list("--metric", "NAME", 'Use this metric, such as accuracy, or "all" for every metric.'),
]
Impls = Annotated[
    list[str] | None, _list("--impl", "NAME", "Use this implementation of the metrics, such as torchmetrics.")
]
WorldSizes = Annotated[
    list[str] | None,
    _list("--world-size", "N", 'Run on N ranks (processes). "all" is one rank for each GPU, or 2 on a CPU.'),
]
Workloads = Annotated[
    list[str] | None,
    _list("--workload", "NAME", "Take the batches from this workload, such as metric-only or eval-loop."),
]
TotalRows = Annotated[
    list[str] | None,
    _list("--total-rows", "N", "Give the metric N rows, such as 1e6, over all ranks before each compute()."),
]
Scenarios = Annotated[
    list[str] | None,
    _list("--scenario", "NAME", 'Play only this scenario, such as empty-rank, or the set "quick" or "all".'),
]
Predictions = Annotated[
    str | None,
    _option(
        "--predictions", "FILE", "Take the batches from your saved predictions: a .npz, .pt or .csv file."
    ),
]
Columns = Annotated[
    list[str] | None,
    _list(
        "--column",
        "INPUT=NAME",
        "Say which column of the predictions holds an input of update(), as in preds=probability.",
    ),
]
Device = Annotated[
    str | None,
    _option(
        "--device",
        "|".join(("auto", *DEVICES)),
        "The device that holds the inputs. The default, auto, uses the GPUs if there are any.",
    ),
]
Backend = Annotated[
    str | None,
    _option(
        "--backend",
        "|".join(("auto", *FRAMEWORKS)),
        "The library through which the ranks communicate. The default, auto, is the device's usual one.",
    ),
]
Out = Annotated[
    Path | None, _option("--out", "DIR", "Write the results to this folder, in place of the default one.")
]
Resume = Annotated[
    bool,
    Option("--resume", help="Finish an interrupted run: the one in --out, or else this config's latest."),
]
Strict = Annotated[
    bool, Option("--strict", help="Also fail if the timings are too noisy to rule out a slowdown.")
]
Verbose = Annotated[
    bool,
    Option("--verbose", help="Print every table and the details of every failure, not only the summary."),
]
