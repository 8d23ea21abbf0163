"""Builds Horovod, with gloo and without MPI, against this Python's torch, and installs it beside that.

Its last release is older than the C++17 that torch now needs, so a plain `pip install horovod` fails.
The build takes CMake, make and a C++ compiler.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "0.28.1"
_CMAKE_FILES = ("CMakeLists.txt", "horovod/torch/CMakeLists.txt")
_SETTINGS = {
    "HOROVOD_WITH_PYTORCH": "1",
    "HOROVOD_WITH_GLOO": "1",
    "HOROVOD_WITHOUT_MPI": "1",
    "HOROVOD_WITHOUT_TENSORFLOW": "1",
    "HOROVOD_WITHOUT_MXNET": "1",
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 would refuse the bundled gloo.
}


def is_installed() -> bool:
    code = "import horovod.torch as hvd; assert hvd.gloo_built()"
    return subprocess.run([sys.executable, "-P", "-c", code], capture_output=True).returncode == 0


def install(folder: Path) -> None:
    _pip("install", "setuptools>=70.1", "packaging", "cffi", "cloudpickle", "psutil", "pyyaml")
    as_it_is = ("--no-build-isolation", "--no-deps")
    _pip("download", *as_it_is, "--no-binary", "horovod", "--dest", str(folder), f"horovod=={VERSION}")
    with tarfile.open(folder / f"horovod-{VERSION}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    source = folder / f"horovod-{VERSION}"
    for file in (source / name for name in _CMAKE_FILES):
        file.write_text(file.read_text().replace("CMAKE_CXX_STANDARD 14", "CMAKE_CXX_STANDARD 17"))
    _pip("install", *as_it_is, "--force-reinstall", str(source))


def _pip(command: str, *arguments: str) -> None:
    # conda-forge keeps the headers of torch and pybind11 here.
    headers = os.pathsep.join(filter(None, [f"{sys.prefix}/include", os.environ.get("CPLUS_INCLUDE_PATH")]))
    jobs = {"MAKEFLAGS": f"-j{len(os.sched_getaffinity(0))}"}
    # An outer `make` passes on its own flags, which say nothing of this build unless they ask for jobs.
    jobs = {} if "-j" in os.environ.get("MAKEFLAGS", "") else jobs
    environment = os.environ | _SETTINGS | jobs | {"CPLUS_INCLUDE_PATH": headers}
    subprocess.run([sys.executable, "-m", "pip", command, "--quiet", *arguments], env=environment, check=True)


if __name__ == "__main__" and not is_installed():
    print(f"Building Horovod {VERSION}, which takes a few minutes.", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        try:
            install(Path(temporary))
        except subprocess.CalledProcessError as error:
            sys.exit(error.returncode)
