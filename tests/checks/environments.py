"""Makes environments with other versions of torch, from conda-forge's small CPU builds, and runs in them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CHANNEL = ["--override-channels", "-c", "conda-forge"]
_VERSIONS = "import platform, torch; print('Python', platform.python_version(), 'torch', torch.__version__)"


class Environment:
    """A micromamba environment in a folder below build/, which is kept for the next check."""

    def __init__(self, folder):
        self.prefix = ROOT / "build" / folder
        self.executable = self.prefix / "bin/python"

    def create(self, *packages):
        command = ["micromamba", "create", "-yq", *CHANNEL, "--prefix", self.prefix, *packages, "pip"]
        subprocess.run(command, check=True)

    def python(self, *arguments, **options):
        """Runs its Python in the repository's root, as if the environment had been activated."""
        # conda-forge's torch.compile finds its headers by the first of these.
        activated = {"CONDA_PREFIX": str(self.prefix), "PATH": f"{self.prefix}/bin:{os.environ['PATH']}"}
        return subprocess.run([self.executable, *arguments], cwd=ROOT, env=os.environ | activated, **options)

    def install(self, *commands):
        """Runs Python with each list of arguments. Returns its version and that of torch, which must stay."""
        before = self._versions()
        for arguments in commands:
            self.python(*arguments, check=True)
        if (after := self._versions()) != before:
            sys.exit(f"FAIL  {before} became {after} in {self.prefix}")
        return before

    def _versions(self):
        return self.python("-c", _VERSIONS, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def check_all(target, check, names):
    """Calls `check` with each name, for whether it passed and its line of the summary, and then exits."""
    if not shutil.which("micromamba"):
        sys.exit(f"make {target} needs micromamba on the PATH")
    results = [check(name) for name in names]
    for passed, line in results:
        print(f"{'pass' if passed else 'FAIL'}  {line}")
    sys.exit(not all(passed for passed, _ in results))
