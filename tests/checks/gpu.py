"""`make gpu-check`: everything that only a real GPU can show, in one command with a time limit for each part.

It installs nothing, and runs this checkout whether or not metricbench is installed. The parts run one after
another, so each benchmark has the GPU to itself. A part has one or more steps. No failure stops a later step.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
GRACE_SECONDS = 5

# In these tables "tensor" and "kernel" stand for the device's own implementations.
IMPLS = {
    "cuda": {"tensor": "gpu-tensor", "kernel": "custom-cuda"},
    "cpu": {"tensor": "cpu-tensor", "kernel": "custom-cpu"},
}


class Scenarios(NamedTuple):
    impl: str
    metrics: str
    """The list in the survey's result that has the implementation's metrics."""
    scenarios: str = "all"
    world_sizes: tuple = (1, 2)


class Benchmark(NamedTuple):
    config: str
    impls: tuple
    metrics: tuple
    """Each of `impls` must pass in each of these."""
    whole: bool = True
    """If not, the part runs only the config's studies of `metrics`."""


SCENARIOS = {
    "scenarios-kernel": Scenarios("kernel", "fused"),
    "scenarios-tensor": Scenarios("tensor", "metrics"),
    "scenarios-module": Scenarios("module", "metrics"),
    # It compiles anew for each type and layout, and merges its ranks with the tensor implementation's code.
    "scenarios-compiled": Scenarios("torch-compile", "fused", "quick", (1,)),
}
_DENSE = partial(Benchmark, "dense", ("kernel", "torch-compile"), whole=False)
BENCHMARKS = {
    "kernels": Benchmark("kernels", ("kernel",), ("accuracy", "confusion_matrix", "f1", "mse", "r2")),
    # Every launch draws its inputs on the host, so the whole config would outlast one part's time.
    "dense-maps": _DENSE(("iou",)),
    "dense-tokens": _DENSE(("perplexity", "token_accuracy")),
    "dense-scores": _DENSE(("binned_roc_auc", "binary_f1", "psnr")),
    "ssim": Benchmark("costly-full", ("kernel",), ("ssim",), whole=False),
    "module": Benchmark("module", ("kernel", "module"), ("accuracy",)),
    "accumulators": Benchmark("accumulators", ("tensor",), ("accuracy",)),
    "default": Benchmark("default", ("kernel",), ("accuracy", "mse")),
}
"""The runs that the manual quotes. That of `default` is the reference run."""
PARTS = ("tests", *SCENARIOS, *BENCHMARKS)
GROUPS = {
    "checks": ("tests", *SCENARIOS),
    "scenarios": tuple(SCENARIOS),
    "dense": tuple(part for part, one in BENCHMARKS.items() if one.config == "dense"),
}

SURVEY = """
import json, sys
from metricbench.impls.metrics import METRICS
from metricbench.study.machine import describe_machine
device, machine = sys.argv[1], describe_machine(sys.argv[1])
print(machine.model_dump_json(indent=1))
found = dict(name=", ".join(machine.gpus) or machine.cpu)
fused = [name for name, entry in METRICS.items() if entry.fused]
with open(sys.argv[2], "w") as file:
    json.dump(dict(found, metrics=list(METRICS), fused=fused), file)
"""


class Result(NamedTuple):
    name: str
    status: str
    seconds: float = 0.0
    detail: str = ""


class Unproven(Exception):
    """A step ended well without having checked what it is there for."""


@dataclass
class Step:
    name: str
    command: list
    evidence: Callable[[], str] = str
    """Says what the step's files show, or raises `Unproven`."""
    environment: dict = field(default_factory=dict)


@dataclass
class Runner:
    out: Path
    environment: dict
    interrupted: Event = field(default_factory=Event)

    def run(self, step, deadline):
        result = self._run(step, deadline)
        print(line(result), flush=True)
        return result

    def _run(self, step, deadline):
        started, log = time.monotonic(), self.out / f"{step.name}.log"
        if started >= deadline or self.interrupted.is_set():
            return Result(step.name, "not run", detail="no time was left")
        with log.open("w") as output:
            process = subprocess.Popen(
                [str(word) for word in step.command],
                cwd=ROOT,
                env=self.environment | step.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        while process.poll() is None and time.monotonic() < deadline and not self.interrupted.wait(0.05):
            pass
        status = {None: "cut short", 0: "pass"}.get(process.returncode, "FAIL")
        _end(process)
        try:
            detail = step.evidence()
        except (Unproven, OSError, ElementTree.ParseError) as error:
            detail = str(error) if isinstance(error, Unproven) else "it left no results"
            status = "FAIL" if status == "pass" else status
        if status != "pass":
            last = log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
            detail = "; ".join(filter(None, (detail, f"{log.name} ends: {last}")))
        return Result(step.name, status, time.monotonic() - started, detail)


def _end(process):
    """pytest and metricbench both keep what they have on SIGINT."""
    for ending in (signal.SIGINT, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, ending)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)


def tests_ran(report):
    """Without a GPU, pytest skips them all and exits with 0."""
    endings = Counter(
        next((part.tag for part in case if part.tag in ("failure", "error", "skipped")), "passed")
        for case in ElementTree.parse(report).iter("testcase")
    )
    if not endings["passed"]:
        raise Unproven(f"no test passed ({_counted(endings)})")
    return _counted(endings)


def verdicts_cover(run, wanted):
    """`wanted` holds each (impl, metric, world size) that must have a pass: skips prove nothing."""
    lines = (run / "verdicts.jsonl").read_text().split("\n")[:-1]
    verdicts = [json.loads(line) for line in lines]
    passed = {(one["impl"], one["metric"], one["world_size"]) for one in verdicts if one["status"] == "pass"}
    counts = _counted(Counter(one["status"] for one in verdicts))
    if missing := sorted(wanted - passed):
        first = "{} {} at world size {}".format(*missing[0])
        raise Unproven(f"{counts}; nothing passed for {first}, nor for {len(missing) - 1} more")
    return counts


def tables_cover(run, wanted):
    counts, tables = verdicts_cover(run, wanted), Path(run.name, "report", "tables.md")
    if not (run.parent / tables).is_file():
        raise Unproven(f"{counts}; there is no {tables}")
    return f"{counts}; {tables}"


def _counted(counts):
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "none"


def pytest_step(name, out, selection, under=(), environment=None):
    report = out / f"{name}.xml"
    options = ["-q", "-rfEs", "-p", "no:cacheprovider", "-p", "tests.checks.without_dev_tools"]
    command = [*under, sys.executable, "-m", "pytest", *options, f"--junitxml={report}", *selection]
    return Step(name, command, partial(tests_ran, report), environment or {})


def sanitizer_steps(out, program):
    """Over the tests that reach every kernel. Without torch's allocator, each tensor has its own bounds."""
    selection = ["-m", "gpu", "tests/impls/kernels/test_on_gpu.py", "-k", "every_compiled_kernel"]
    # Libraries probe the driver with calls that may fail; the launcher checks its own.
    options = ["--error-exitcode", "1", "--report-api-errors", "no"]
    uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return [
        pytest_step(tool, out, selection, [program, "--tool", tool, *options], uncached)
        for tool in ("memcheck", "racecheck", "synccheck")
    ]


def find_sanitizer():
    toolkits = [os.environ.get("CUDA_HOME", ""), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def scenario_step(part, out, device, machine):
    impl, metrics, scenarios, world_sizes = SCENARIOS[part]
    impl = IMPLS[device].get(impl, impl)
    wanted = {(impl, metric, ranks) for metric in machine[metrics] for ranks in world_sizes}
    words = ["verify", f"--impl={impl}", f"--scenario={scenarios}", "--metric=all"]
    words += [f"--world-size={ranks}" for ranks in world_sizes]
    return _metricbench(part, words, out, device, partial(verdicts_cover, out / part, wanted))


def benchmark_step(part, out, device):
    config, impls, metrics, whole = BENCHMARKS[part]
    wanted = {(IMPLS[device].get(impl, impl), metric, 1) for impl in impls for metric in metrics}
    words = ["run", config, *(f"--metric={metric}" for metric in metrics if not whole)]
    return _metricbench(part, words, out, device, partial(tables_cover, out / part, wanted))


def _metricbench(name, words, out, device, evidence):
    command = [sys.executable, "-m", "metricbench", *words, f"--device={device}", f"--out={out / name}"]
    resume = ["--resume"] if (out / name / "run.json").exists() else []
    return Step(name, command + resume, evidence)


def check(runner, device, seconds, parts=PARTS):
    """Returns what it ran on, and each step's result."""
    found = runner.out / "machine.json"
    survey = Step("machine", [sys.executable, "-c", SURVEY, device, found])
    results = [runner.run(survey, time.monotonic() + seconds)]
    if results[0].status != "pass":
        return f"no usable {device} device", results
    machine = json.loads(found.read_text())
    for part in parts:
        deadline = time.monotonic() + seconds
        if part == "tests":
            results += run_tests(runner, deadline)
        elif part in SCENARIOS:
            results.append(runner.run(scenario_step(part, runner.out, device, machine), deadline))
        else:
            results.append(runner.run(benchmark_step(part, runner.out, device), deadline))
    return machine["name"], results


def run_tests(runner, deadline):
    """Run the tests and the sanitizers side by side."""
    out = runner.out
    # A module that cannot be imported fails the step, but must not keep the other tests from running.
    steps = [pytest_step("tests", out, ["-m", "gpu", "--continue-on-collection-errors", "tests"])]
    if sanitizer := find_sanitizer():
        steps += sanitizer_steps(out, sanitizer)
    with ThreadPoolExecutor(len(steps)) as pool:
        results = list(pool.map(partial(runner.run, deadline=deadline), steps))
    if not sanitizer:
        results.append(Result("compute-sanitizer", "skipped", detail="it is not installed"))
    return results


def parts_named(names):
    """Return the parts that these names of parts and groups stand for, each once and in the order given."""
    return list(dict.fromkeys(part for name in names for part in GROUPS.get(name, [name])))


def line(result):
    return f"{result.status:<10}{result.name:<19}{result.seconds:4.0f} s  {result.detail}".rstrip()


def conclude(out, place, results):
    """Writes the summary and the archive, and returns the exit code."""
    bad = [result.name for result in results if result.status not in ("pass", "skipped")]
    verdict = f"NOT PASSED: {', '.join(bad)}" if bad else "Passed"
    summary = "\n".join([f"gpu-check on {place}", *map(line, results), verdict, ""])
    (out / "summary.txt").write_text(summary)
    archive = shutil.make_archive(str(out), "gztar", out.parent, out.name)
    print(f"\n{summary}Results: {out}\nArchive: {archive}")
    return 1 if bad else 0


def importable(folder):
    """The environment in which this checkout is the package `metricbench`."""
    package, ignore = folder / "metricbench", shutil.ignore_patterns("__pycache__")
    for source, target in (("harness", ""), ("impls", "impls"), ("configs", "configs")):
        shutil.copytree(ROOT / source, package / target, ignore=ignore)
    # A stray `tests` package in site-packages would hide this checkout's, which has no __init__.py.
    (folder / "tests").mkdir()
    (folder / "tests/__init__.py").write_text(f"__path__ = [{str(ROOT / 'tests')!r}]")
    path = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
    return os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}


def main():
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / time.strftime("results/%Y%m%d-%H%M%S-gpu-check"))
    parser.add_argument("--seconds", type=float, default=540, help="each part's limit (default: %(default)s)")
    names = [*GROUPS, *PARTS]
    parser.add_argument("--only", choices=names, action="append", help="a part or a group; repeatable")
    parser.add_argument("--resume", action="store_true", help="finish the runs in --out that were cut short")
    parser.add_argument("--device", choices=IMPLS, default="cuda", help="cpu rehearses it, and never passes")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    if not arguments.seconds > 0:
        parser.error("--seconds must be more than 0")
    if arguments.resume and not (out / "machine.log").is_file():
        parser.error("--resume needs the folder of an earlier check as --out")
    try:
        out.mkdir(parents=True, exist_ok=arguments.resume)
    except OSError as error:
        parser.error(f"--out {out}: {error.strerror}. Name a new folder, or add --resume.")
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(out, importable(Path(scratch)))
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, lambda *_: runner.interrupted.set())
        parts = parts_named(arguments.only or PARTS)
        place, results = check(runner, arguments.device, arguments.seconds, parts)
    if arguments.device == "cpu":
        results.append(Result("gpu", "not run", detail="this was a rehearsal on the CPU"))
    return conclude(out, place, results)


if __name__ == "__main__":
    sys.exit(main())
