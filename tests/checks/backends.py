"""`make backends-check`: runs the tests of XLA and Horovod, and a small study on each at 2 ranks.

Both need an older torch, so each has an environment of its own, which is kept under build/backends.
"""

import argparse
import shutil
from functools import partial
from typing import NamedTuple

from environments import ROOT, Environment, check_all


class Setup(NamedTuple):
    packages: list[str]
    """From conda-forge."""
    install: list[str]
    """The arguments with which Python installs the back end's own package, unless that is there already."""
    flags: list[str]
    """What selects the back end on the command line."""


SETUPS = {
    "xla": Setup(
        ["python=3.11", "pytorch=2.9.1=cpu_generic*"],
        ["-m", "pip", "install", "--quiet", "torch_xla==2.9.0"],
        ["--device", "xla"],
    ),
    "horovod": Setup(
        ["python=3.11", "pytorch=2.6.0=cpu_generic*", "pybind11=2.13", "cmake"],
        ["scripts/install_horovod.py"],
        ["--backend", "horovod"],
    ),
}


def check(name, *, build_only):
    setup, environment = SETUPS[name], Environment(f"backends/{name}")
    if not environment.executable.exists():
        environment.create(*setup.packages)
    versions = environment.install(["scripts/install.py", "torcheval"], setup.install)
    if build_only:
        return True, f"{name}, {versions}: built in {environment.prefix}"
    tests = environment.python("-m", "pytest", "-q", "--backend", name, "tests/backends")
    out = ROOT / f"build/backends/{name}-study"
    shutil.rmtree(out, ignore_errors=True)
    study = environment.python("-m", "metricbench", "run", "backends", *setup.flags, "--out", out)
    failed = [part for part, ended in {"the tests": tests, "the study": study}.items() if ended.returncode]
    return not failed, f"{name}, {versions}" + (f": {' and '.join(failed)} failed" if failed else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=SETUPS, help="check this back end alone")
    parser.add_argument("--build-only", action="store_true", help="make the environment, and run nothing")
    arguments = parser.parse_args()
    names = [arguments.name] if arguments.name else SETUPS
    check_all("backends-check", partial(check, build_only=arguments.build_only), names)
