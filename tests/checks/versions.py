"""`make versions-check`: runs the tests on the oldest and the newest torch, and on Python 3.12.

Each environment is made by micromamba from conda-forge's small CPU builds, and is kept under build/versions.
Arguments go to pytest.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CHANNEL = ["--override-channels", "-c", "conda-forge"]
# Python and torch. `make test` covers Python 3.11, and the newest torch decides which Python it runs on.
ENVIRONMENTS = {"oldest": ("3.12", "2.6"), "newest": ("3", None)}
VERSIONS = "import platform, torch; print('Python', platform.python_version(), 'torch', torch.__version__)"


def newest_torch():
    """Left to itself, the solver takes an older torch to get newer versions of other packages."""
    found = json.loads(subprocess.check_output(["micromamba", "search", *CHANNEL, "--json", "pytorch-cpu"]))
    versions = {package["version"] for package in found["result"]["pkgs"]}
    return max(versions, key=lambda version: [int(part) for part in re.findall(r"\d+", version)])


def check(name, arguments):
    """Returns the line of the summary."""
    prefix = ROOT / "build/versions" / name
    python = prefix / "bin/python"
    if not python.exists():
        python_version, torch_version = ENVIRONMENTS[name]
        packages = [f"python={python_version}", f"pytorch={torch_version or newest_torch()}=cpu*", "pip"]
        subprocess.run(["micromamba", "create", "-yq", *CHANNEL, "--prefix", prefix, *packages], check=True)
    before = subprocess.check_output([python, "-c", VERSIONS], text=True).strip()
    subprocess.run([python, ROOT / "scripts/install.py", "torcheval", "nvrtc", "dev"], check=True)
    if (after := subprocess.check_output([python, "-c", VERSIONS], text=True).strip()) != before:
        return f"FAIL  {before} became {after}"
    # conda-forge's torch.compile finds its headers by this variable.
    activated = os.environ | {"CONDA_PREFIX": str(prefix)}
    tests = subprocess.run(
        [python, "-m", "pytest", "-n", "2", "--dist", "loadfile", "-q", *arguments], cwd=ROOT, env=activated
    )
    return f"{'FAIL' if tests.returncode else 'pass'}  {before}"


if __name__ == "__main__":
    if not shutil.which("micromamba"):
        sys.exit("make versions-check needs micromamba on the PATH")
    lines = [check(name, sys.argv[1:]) for name in ENVIRONMENTS]
    print(*lines, sep="\n")
    sys.exit(any(line.startswith("FAIL") for line in lines))
