"""Each command turns its flags into one call, and that call's answer into an exit code."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

from typer import Argument, Exit, Option, Typer

from . import options
from .report import report

if TYPE_CHECKING:
    from ..config import Request

app = Typer(
    help="Check that a PyTorch metric is right on every rank of a distributed job, and measure its cost.",
    epilog=(
        "The exit code is 0 if all is well, 1 for a failure, a regression or a fault of the machine, 2 for "
        "bad input, 3 if an audit could not judge some number, and 130 after Ctrl-C."
    ),
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"metricbench {version('metricbench')}")
        raise Exit


@app.callback()
def _program(
    version: Annotated[
        bool, Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
def run(
    config: options.Config = None,
    plugins: options.Plugins = None,
    metrics: options.Metrics = None,
    impls: options.Impls = None,
    world_sizes: options.WorldSizes = None,
    workloads: options.Workloads = None,
    total_rows: options.TotalRows = None,
    predictions: options.Predictions = None,
    columns: options.Columns = None,
    device: options.Device = None,
    backend: options.Backend = None,
    out: options.Out = None,
    resume: options.Resume = False,
    verbose: options.Verbose = False,
) -> None:
    """Compare implementations of a metric for correctness and speed.

    It checks each implementation's values, times and profiles those that are right, and writes a report with
    figures to a new folder under results/. With no config it compares accuracy and MSE, or the metrics of
    your plug-ins. Flags override the config. `metricbench list` shows the names that they take.
    """
    request = _request(locals())
    from .nodes import run_on_all_nodes

    _exit(run_on_all_nodes(request, "run", out, resume, verbose))


@app.command()
def verify(
    config: options.Config = None,
    plugins: options.Plugins = None,
    metrics: options.Metrics = None,
    impls: options.Impls = None,
    world_sizes: options.WorldSizes = None,
    workloads: options.Workloads = None,
    total_rows: options.TotalRows = None,
    scenarios: options.Scenarios = None,
    predictions: options.Predictions = None,
    columns: options.Columns = None,
    device: options.Device = None,
    backend: options.Backend = None,
    out: options.Out = None,
    resume: options.Resume = False,
    verbose: options.Verbose = False,
) -> None:
    """Check that a metric gives the right value, without timing it.

    It plays scenarios, such as uneven shards or a rank that gets no data, in real jobs of 1, 2 and 3 ranks. A
    failure comes with a script that reproduces it. With no config it checks your plug-ins' implementations,
    or else all those of accuracy and MSE. `metricbench list` shows the scenarios.
    """
    request = _request(locals(), fallback=None)
    from .nodes import run_on_all_nodes

    _exit(run_on_all_nodes(request, "verify", out, resume, verbose))


@app.command(context_settings={"allow_interspersed_args": False})
def audit(
    command: Annotated[
        list[str] | None,
        Argument(
            metavar="-- COMMAND ...", help="The command that starts your script, as you usually type it."
        ),
    ] = None,
    out: options.Out = None,
    rerun: Annotated[
        bool,
        Option(
            "--rerun",
            help="Run the script up to three more times, to judge numbers that no metric object computed.",
        ),
    ] = False,
    one_process: Annotated[
        str | None,
        Option(
            metavar="CMD",
            help="With --rerun: the command that runs the script in one process.",
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Stop the script if one run of it takes longer than this."),
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(
            metavar="CAUSE",
            help=(
                'Do not fail on findings with this cause. "not-judged" accepts numbers that could not be '
                "judged. Repeat the flag for several."
            ),
        ),
    ] = None,
    max_gb: Annotated[
        float, Option(metavar="N", help="Record at most this many gigabytes of the metrics' inputs.")
    ] = 4,
    verbose: options.Verbose = False,
) -> None:
    """Check the numbers that your evaluation script reports.

    The script runs unchanged. The audit says whether each number that it prints or logs is right, and which
    rows were repeated or never seen. For example:

    \b
      metricbench audit --rerun -- torchrun --nproc-per-node 2 eval.py
    """
    from ..audit.command import AuditOptions, run_audit

    chosen = AuditOptions(max_gb, rerun, one_process, timeout, allow or [])
    raise Exit(run_audit(command or [], chosen, out=out, verbose=verbose).manifest.exit_code or 0)


@app.command()
def check(
    base: Annotated[
        str,
        Option(
            metavar="REF_OR_DIR", help="The version to compare with: a git ref such as main, or a folder."
        ),
    ],
    config: options.Config = None,
    plugins: options.Plugins = None,
    metrics: options.Metrics = None,
    impls: options.Impls = None,
    world_sizes: options.WorldSizes = None,
    workloads: options.Workloads = None,
    total_rows: options.TotalRows = None,
    predictions: options.Predictions = None,
    columns: options.Columns = None,
    device: options.Device = None,
    backend: options.Backend = None,
    base_python: Annotated[
        str | None,
        Option(
            metavar="EXE", help="Run the base with this Python, as when you test an upgrade of a library."
        ),
    ] = None,
    strict: options.Strict = False,
    out: options.Out = None,
) -> None:
    """Fail if your metric has become wrong or slower, for use in CI.

    It verifies the code in your working tree and an earlier version of it, the base, and times the two in
    turns on this machine.
    """
    request = _request(locals())
    from rich.console import Console

    from ..study.preload import start_fork_server

    start_fork_server()
    from ..gate import commands as gate

    _exit(gate.check(request, base=base, base_python=base_python, strict=strict, out=out, console=Console()))


@app.command()
def history(
    commits: Annotated[
        str, Argument(metavar="A..B", help="The range of commits to search, such as v1.0..main.")
    ],
    config: options.Config = None,
    plugins: options.Plugins = None,
    metrics: options.Metrics = None,
    impls: options.Impls = None,
    world_sizes: options.WorldSizes = None,
    workloads: options.Workloads = None,
    total_rows: options.TotalRows = None,
    predictions: options.Predictions = None,
    columns: options.Columns = None,
    device: options.Device = None,
    backend: options.Backend = None,
    every_commit: Annotated[
        bool,
        Option(
            "--every-commit",
            help="Measure every commit that changed a file which the metric uses, and do not bisect.",
        ),
    ] = False,
    strict: options.Strict = False,
    out: options.Out = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue an earlier search: the one in --out, or else the latest.")
    ] = False,
) -> None:
    """Find the commits that made a metric slower, faster or wrong.

    It compares commits of the range with each other, as `metricbench check` does, and leaves your working
    tree as it is.
    """
    request = _request(locals())
    from rich.console import Console

    from ..study.preload import start_fork_server

    start_fork_server()
    from ..gate.history.command import run_history

    _exit(
        run_history(
            request,
            commits,
            strict=strict,
            every_commit=every_commit,
            out=out,
            resume=resume,
            console=Console(),
        )
    )


@app.command()
def compare(
    base_run: Annotated[Path, Argument(help="The folder of the earlier run.")],
    new_run: Annotated[Path, Argument(help="The folder of the run to judge.")],
    strict: options.Strict = False,
    out: options.Out = None,
) -> None:
    """Fail if a stored run is worse than an earlier one.

    It applies the rules of `metricbench check` to the stored results, and measures nothing anew.
    """
    from rich.console import Console

    from ..gate import commands as gate
    from ..store.run import load_for_comparison

    base, new = map(load_for_comparison, (base_run, new_run))
    _exit(gate.compare(base, new, strict=strict, out=out, console=Console()))


app.command()(report)


@app.command("list")
def list_(plugins: options.Plugins = None) -> None:
    """List the metrics, implementations, workloads and other names.

    These are the names that flags and configs take. With --plugin, the list includes your own.
    """
    request = _request({"plugins": plugins, "device": "cpu"}, fallback=None)
    from .listing import show

    show(request)


@app.command()
def doctor(
    plugins: options.Plugins = None, device: options.Device = None, backend: options.Backend = None
) -> None:
    """Show which implementations work on this machine.

    It tries each implementation once. For one that cannot run here, it says why and how to enable it.
    """
    request = _request(locals(), fallback=None)
    from .doctor import diagnose

    _exit(diagnose(request))


def _request(arguments: Mapping[str, Any], fallback: str | None = "default") -> "Request":
    from ..config import Overrides, read
    from ..config.request import FLAGS, parse_columns

    given = {name: arguments[name] for name in FLAGS if arguments.get(name) is not None}
    if "world_sizes" in given:
        given["world_sizes"] = [
            int(one) if re.fullmatch(r"\s*[-+]?\d+\s*", one) else one for one in given["world_sizes"]
        ]
    if "columns" in given:
        given["columns"] = parse_columns(given["columns"])
    return read(arguments.get("config"), Overrides(**given), fallback=fallback)


def _exit(fine: bool) -> NoReturn:
    raise Exit(0 if fine else 1)
