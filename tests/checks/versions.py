"""`make versions-check`: runs the tests on the oldest and the newest torch, and on Python 3.12.

A third environment has torchvision, which the libraries' detection metrics need, and runs the tests of those.
Each environment is kept under build/versions. Arguments go to pytest.
"""

import json
import re
import subprocess
import sys

from environments import CHANNEL, Environment, check_all

# Python and torch. `make test` covers Python 3.11, and the newest torch decides which Python it runs on.
ENVIRONMENTS = {"oldest": ("3.12", "2.6"), "newest": ("3", None), "vision": ("3.11", "2.13")}


def newest_torch():
    """Left to itself, the solver takes an older torch to get newer versions of other packages."""
    found = json.loads(subprocess.check_output(["micromamba", "search", *CHANNEL, "--json", "pytorch-cpu"]))
    versions = {package["version"] for package in found["result"]["pkgs"]}
    return max(versions, key=lambda version: [int(part) for part in re.findall(r"\d+", version)])


def check(name):
    environment = Environment(f"versions/{name}")
    if not environment.executable.exists():
        python, torch = ENVIRONMENTS[name]
        vision = ["torchvision=*=cpu*"] if name == "vision" else []
        environment.create(f"python={python}", f"pytorch={torch or newest_torch()}=cpu*", *vision)
    versions = environment.install(["scripts/install.py", "torcheval", "nvrtc", "dev"])
    chosen = ["-k", "detection or coco_map"] if name == "vision" else []
    if chosen:  # The tests would be skipped without it.
        environment.python("-c", "import torchvision", check=True)
    tests = environment.python("-m", "pytest", "-n", "2", "--dist", "loadfile", "-q", *chosen, *sys.argv[1:])
    return tests.returncode == 0, versions


if __name__ == "__main__":
    check_all("versions-check", check, ENVIRONMENTS)
