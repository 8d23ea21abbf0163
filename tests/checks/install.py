"""`make install-check`: does an installed metricbench do its main job, far from this checkout?

It installs the last commit twice, from a wheel and from a git URL, each time into a new environment, and runs
it in a folder whose own `harness`, `impls` and `configs` packages must never be imported.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PINS = ("-c", ROOT / ".ci/constraints.txt")

INSPECT = """
import metricbench as mb
from metricbench.config import shipped
run = mb.load("out")
passed = set(run.verdicts.query("status == 'pass' and case.notna()").impl)
assert {"custom-cpu", "cpu-tensor", "torchmetrics", "ignite"} <= passed, passed
assert (run.path / "report/index.html").is_file() and any(run.profiles.traces.map(len))
assert {"default", "accumulators", "kernels", "survey", "sync"} <= set(shipped())
assert "site-packages" in mb.__file__
"""


def call(*command, **options):
    print("$", *(str(word).strip().partition("\n")[0] for word in command), flush=True)
    return subprocess.run([str(word) for word in command], check=True, **options)


def check(requirement, folder, selection):
    call(sys.executable, "-m", "venv", folder / "env")
    python, program = folder / "env/bin/python", folder / "env/bin/metricbench"
    call(python, "-m", "pip", "install", "--quiet", *PINS, requirement)
    work = folder / "work"
    for package in ("harness", "impls", "configs"):
        (work / package).mkdir(parents=True)
        (work / package / "__init__.py").write_text("raise ImportError('this package is not ours')")
    here = {"cwd": work, "env": os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}}
    started = time.perf_counter()
    call(program, "--help", stdout=subprocess.DEVNULL, **here)
    print(f"--help took {time.perf_counter() - started:.2f} s")
    call(program, "doctor", **here)
    call(
        python,
        "-m",
        "metricbench",
        "run",
        *selection,
        "--device",
        "cpu",
        "--out",
        "out",
        stdout=subprocess.DEVNULL,
        **here,
    )
    call(python, "-c", INSPECT, **here)
    call(
        program,
        "verify",
        "sync",
        "--scenario",
        "even",
        "--world-size",
        "1",
        stdout=subprocess.DEVNULL,
        **here,
    )


def main():
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        call("git", "clone", "--quiet", ROOT, scratch / "clone")
        call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", scratch, scratch / "clone")
        (wheel,) = scratch.glob("*.whl")
        check(wheel, scratch / "wheel", sys.argv[1:])
        check(f"git+{ROOT.as_uri()}", scratch / "git", sys.argv[1:])
    print("Both installations work.")


if __name__ == "__main__":
    main()
