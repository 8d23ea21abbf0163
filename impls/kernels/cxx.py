"""Builds and loads the C++ kernels."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import metricbench as mb

from .cache import SOURCES, BuildError, cached, read_sources

FLAGS = ("-std=c++17", "-O2", "-ftree-vectorize", "-fno-exceptions", "-fvisibility=hidden", "-pthread")
_AVX2 = ("-mavx2", "-mfma", "-mf16c", "-mpopcnt")
INSTRUCTION_SETS = {
    "avx512": (*_AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mbmi", "-mbmi2"),
    "avx2": _AVX2,
    "portable": (),
}
# Python's own symbols come from the running interpreter, which Apple's linker has to be told.
_LINKING = ("-shared", "-fPIC", *(("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()))


def find_compiler() -> list[str]:
    """Return the command in CXX, or else the first usual compiler on the PATH."""
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(chosen[0]):
            raise mb.Unsupported(
                f'the C++ kernels need a compiler, and CXX names "{chosen[0]}", which is not a program. '
                "Correct or unset CXX."
            )
        return chosen
    for name in ("c++", "g++", "clang++"):
        if shutil.which(name):
            return [name]
    raise mb.Unsupported(
        "the C++ kernels need a compiler, and there is none on the PATH. Install g++ or clang++, or set CXX."
    )


@cache
def library(instruction_set: str, source: str = "module.cpp") -> ctypes.PyDLL:
    compiler = find_compiler()
    command = [*compiler, *FLAGS, *_LINKING, *INSTRUCTION_SETS[instruction_set]]

    def build(output: Path) -> None:
        full = [*command, str(SOURCES / "cpp" / source), "-o", str(output)]
        done = subprocess.run(full, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode or not output.exists():
            raise BuildError(f"the C++ kernels did not compile:\n{shlex.join(full)}\n{done.stderr[:4000]}")

    # Machines of different kinds often share a home folder.
    machine = (sys.platform, platform.machine(), platform.libc_ver())
    ingredients = (read_sources("cpp"), source, command, _identify(compiler), machine)
    return cached(f"{instruction_set}.so", ingredients, build, lambda path: ctypes.PyDLL(str(path)))


def _identify(compiler: list[str]) -> list[tuple[str, int, int]]:
    """Identify a compiler by its files, without starting it. "ccache g++" names two programs."""
    programs = [Path(found).resolve() for word in compiler if (found := shutil.which(word))]
    return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in programs]
