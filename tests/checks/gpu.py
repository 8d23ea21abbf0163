"""`make gpu-check`: everything that only a real GPU can show, in one command with a time limit for each part.

It installs nothing, and runs this checkout whether or not metricbench is installed. The checks of correctness
run side by side, and then each benchmark has the GPU to itself. No failure stops a later step.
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
BENCHMARKS = ("kernels", "accumulators", "default")
"""The shipped configs whose runs the manual quotes. That of `default` is the reference run."""
PARTS = ("checks", *BENCHMARKS)
GRACE_SECONDS = 5
IMPLS = {"cuda": ("gpu-tensor", "custom-cuda"), "cpu": ("cpu-tensor", "custom-cpu")}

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


def scenario_step(out, device, machine):
    plain, fused = IMPLS[device]
    wanted = {(plain, metric, ranks) for metric in machine["metrics"] for ranks in (1, 2)}
    wanted |= {(fused, metric, ranks) for _, metric, ranks in wanted if metric in machine["fused"]}
    flags = [f"--impl={plain}", f"--impl={fused}", "--metric=all", "--world-size=1", "--world-size=2"]
    return _metricbench("scenarios", ["verify", *flags, "--scenario=all"], out, device, wanted)


def benchmark_step(config, out, device):
    plain, fused = IMPLS[device]
    metrics = {"kernels": ("accuracy", "confusion_matrix", "f1", "mse", "r2"), "default": ("accuracy", "mse")}
    wanted = {(fused, metric, 1) for metric in metrics.get(config, ())} or {(plain, "accuracy", 1)}
    return _metricbench(config, ["run", config], out, device, wanted)


def _metricbench(name, words, out, device, wanted):
    command = [sys.executable, "-m", "metricbench", *words, f"--device={device}", f"--out={out / name}"]
    return Step(name, command, partial(verdicts_cover, out / name, wanted))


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
        if part == "checks":
            results += check_correctness(runner, device, machine, deadline)
        else:
            results.append(runner.run(benchmark_step(part, runner.out, device), deadline))
    return machine["name"], results


def check_correctness(runner, device, machine, deadline):
    out = runner.out
    tests = pytest_step("tests", out, ["-m", "gpu", "tests"])
    steps = [tests, scenario_step(out, device, machine)]
    if sanitizer := find_sanitizer():
        steps += sanitizer_steps(out, sanitizer)
    with ThreadPoolExecutor(len(steps)) as pool:
        results = list(pool.map(partial(runner.run, deadline=deadline), steps))
    if not sanitizer:
        results.append(Result("compute-sanitizer", "skipped", detail="it is not installed"))
    return results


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
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part alone; repeatable")
    parser.add_argument("--device", choices=IMPLS, default="cuda", help="cpu rehearses it, and never passes")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    if not arguments.seconds > 0:
        parser.error("--seconds must be more than 0")
    try:
        out.mkdir(parents=True)
    except OSError as error:
        parser.error(f"--out {out}: {error.strerror}. Name a new folder.")
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(out, importable(Path(scratch)))
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, lambda *_: runner.interrupted.set())
        place, results = check(runner, arguments.device, arguments.seconds, arguments.only or PARTS)
    if arguments.device == "cpu":
        results.append(Result("gpu", "not run", detail="this was a rehearsal on the CPU"))
    return conclude(out, place, results)


if __name__ == "__main__":
    sys.exit(main())
