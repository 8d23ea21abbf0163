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
    help="Is a PyTorch metric right on every rank, and what does it cost?",
    epilog="Exit codes: 0 fine; 1 a failure, regression or machine fault; 2 bad input; 130 interrupted.",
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
    """Verify, time, profile and report."""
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
    """Check correctness alone, in every scenario at 1, 2 and 3 ranks."""
    request = _request(locals(), fallback=None)
    from .nodes import run_on_all_nodes

    _exit(run_on_all_nodes(request, "verify", out, resume, verbose))


@app.command(context_settings={"allow_interspersed_args": False})
def audit(
    command: Annotated[
        list[str] | None, Argument(metavar="-- COMMAND ...", help="What runs your script.")
    ] = None,
    out: options.Out = None,
    rerun: Annotated[
        bool,
        Option("--rerun", help="Judge every reported number by running the script three more times."),
    ] = False,
    one_process: Annotated[
        str | None, Option(metavar="CMD", help="For --rerun: the command that runs it in one process.")
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="Kill a run of the script that takes longer.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(metavar="CAUSE", help="Accept findings of a cause, or not-judged. Repeatable."),
    ] = None,
    max_gb: Annotated[float, Option(metavar="N", help="The most gigabytes to record.")] = 4,
    verbose: options.Verbose = False,
) -> None:
    """Run an evaluation script as it is, and judge the numbers that it reports."""
    from ..audit.command import AuditOptions, run_audit

    chosen = AuditOptions(max_gb, rerun, one_process, timeout, allow or [])
    raise Exit(run_audit(command or [], chosen, out=out, verbose=verbose).manifest.exit_code or 0)


@app.command()
def check(
    base: Annotated[str, Option(metavar="REF_OR_DIR", help="A git ref or a folder to compare with.")],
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
        str | None, Option(metavar="EXE", help="Run the base with another environment's Python.")
    ] = None,
    strict: options.Strict = False,
    out: options.Out = None,
) -> None:
    """Fail if the working tree is worse than a base."""
    request = _request(locals())
    from rich.console import Console

    from ..study.preload import start_fork_server

    start_fork_server()
    from ..gate import commands as gate

    _exit(gate.check(request, base=base, base_python=base_python, strict=strict, out=out, console=Console()))


@app.command()
def history(
    commits: Annotated[str, Argument(metavar="A..B", help="A range of commits, such as v1.0..main.")],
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
        bool, Option("--every-commit", help="Measure each commit that changed a used file.")
    ] = False,
    strict: options.Strict = False,
    out: options.Out = None,
    resume: Annotated[
        bool, Option("--resume", help="Finish or extend the history in --out, or the latest one.")
    ] = False,
) -> None:
    """Name the commits at which a metric became slower, faster or wrong."""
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
    """Apply the rules of check to two stored runs."""
    from rich.console import Console

    from ..gate import commands as gate
    from ..store.run import load_for_comparison

    base, new = map(load_for_comparison, (base_run, new_run))
    _exit(gate.compare(base, new, strict=strict, out=out, console=Console()))


app.command()(report)


@app.command("list")
def list_(plugins: options.Plugins = None) -> None:
    """Show the metrics, implementations and all other names."""
    request = _request({"plugins": plugins, "device": "cpu"}, fallback=None)
    from .listing import show

    show(request)


@app.command()
def doctor(
    plugins: options.Plugins = None, device: options.Device = None, backend: options.Backend = None
) -> None:
    """Say what this machine will skip, and how to enable it."""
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
