"""Asks git about a checkout and exports its commits, without writing to the checkout or its .git."""

import os
import subprocess
import tempfile
from datetime import datetime
from pathlib import Path

from ..errors import UsageError

# These stop git from writing beside our temporary index, leaving files out, or running the user's hooks.
_SETTINGS = (
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
)
_SUBMODULE_MODE = "160000"


def repository(folder: Path) -> Path | None:
    """Return the top folder of the git checkout that holds `folder`, or None if there is none."""
    existing = next(path for path in (folder, *folder.parents) if path.is_dir())
    top = _try_git(existing, "rev-parse", "--show-toplevel")
    return Path(top).resolve() if top else None


def resolve(root: Path, ref: str) -> str | None:
    """Return the id of the commit that `ref` names, or None if there is none."""
    return _try_git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def first_parents(root: Path, start: str, end: str) -> list[str]:
    """List `end` and its first parents, as far back as `start` does not have them, the oldest first."""
    return _git(root, "rev-list", "--first-parent", "--reverse", f"{start}..{end}", "--").split()


def date_and_title(root: Path, commit: str) -> tuple[datetime, str]:
    """Return when the commit was made on its branch, and the first line of its message."""
    listing = _git(root, "rev-list", "--max-count=1", "--encoding=UTF-8", "--format=%cI %s", commit, "--")
    date, _, title = listing.split("\n")[1].partition(" ")
    return datetime.fromisoformat(date), title


def changed_files(root: Path, parent: str, commit: str) -> frozenset[str]:
    """Name the files and submodules that differ between two commits. A renamed file has both names."""
    options = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
    return frozenset(filter(None, _git(root, "diff-tree", *options, parent, commit).split("\0")))


def superprojects(root: Path) -> list[Path]:
    """List the checkouts of which `root` is a submodule, from the nearest outwards."""
    outer = _try_git(root, "rev-parse", "--show-superproject-working-tree")
    return [Path(outer).resolve(), *superprojects(Path(outer))] if outer else []


def ignores(file: Path) -> bool:
    return _try_git(file.parent, "check-ignore", "--", file.name) is not None


def share_history(first: Path, second: Path) -> bool:
    """Return whether two checkouts have a first commit in common, or one has the other's latest."""
    for one, other in ((first, second), (second, first)):
        firsts = _try_git(one, "rev-list", "--max-parents=0", "HEAD") or ""
        if any(commit and resolve(other, commit) for commit in (resolve(one, "HEAD"), *firsts.split())):
            return True
    return False


def has_held(folder: Path, file: Path) -> bool:
    """Return whether the repository of `folder` has ever stored the content of `file`."""
    blob = _try_git(folder, "hash-object", "--no-filters", "--", str(file))
    return blob is not None and _try_git(folder, "cat-file", "-e", blob) is not None


def list_files(folder: Path) -> list[Path]:
    """List the files below `folder` that git does not ignore, in submodules too; outside git, none."""
    names = _try_git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard") or ""
    paths = [folder / name for name in names.split("\0") if name.strip("./")]
    return [file for path in paths for file in (list_files(path) if _is_checkout(path) else [path])]


def _is_checkout(path: Path) -> bool:
    return (path / ".git").exists() and not path.is_symlink()


def export(root: Path, commit: str, target: Path) -> list[str]:
    """Write the files of the commit and its submodules to `target`. Return the unavailable submodules.

    `git archive` would leave out submodules and whatever is marked `export-ignore`.
    """
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        index = Path(scratch, "index")
        try:
            _git(root, "read-tree", commit, index=index)
            _git(root, f"--work-tree={target}", "checkout-index", "--all", "--force", index=index)
            listing = _git(root, "ls-files", "--stage", "-z", index=index)
        except subprocess.CalledProcessError as error:
            raise UsageError(
                f"git could not export the commit {commit[:12]}: {os.fsdecode(error.stderr).strip()}. "
                "Fetch all the files of that commit, or put them in a folder and run `check --base FOLDER`."
            ) from None
    missing = []
    for entry in listing.split("\0"):
        fields, _, name = entry.partition("\t")
        if fields.startswith(_SUBMODULE_MODE):
            inner, pinned = root / name, fields.split()[1]
            if (inner / ".git").exists() and resolve(inner, pinned):
                missing += [f"{name}/{nested}" for nested in export(inner, pinned, target / name)]
            else:
                missing.append(name)
    return missing


def _try_git(folder: Path, *arguments: str) -> str | None:
    try:
        return _git(folder, *arguments).removesuffix("\n")
    except (OSError, ValueError, subprocess.CalledProcessError):
        return None


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    # Inside a git hook these name the hook's repository, whichever folder we ask about.
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in inherited}
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    command = ["git", *(part for setting in _SETTINGS for part in ("-c", setting)), *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return os.fsdecode(done.stdout)
