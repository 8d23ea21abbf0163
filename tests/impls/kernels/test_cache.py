import errno
import fcntl
import os
import tempfile
import time
from pathlib import Path

import pytest

from metricbench.impls.kernels import cache


@pytest.fixture(autouse=True)
def folders(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def load(path):
    if path.read_text() != "whole":
        raise OSError("invalid ELF header")
    return path


def fetch(build=lambda output: output.write_text("whole")):
    return cache.cached("kernel.so", ["source"], build, load)


def test_ranks_that_start_together_build_once_and_never_see_half_a_file(launcher, tmp_path):
    def build(output):
        with (tmp_path / "builds").open("a") as log, output.open("w", buffering=1) as half:
            log.write("x")
            half.write("first\n")
            time.sleep(0.3)
            half.write("second\n")

    def run(rank):
        os.environ["XDG_CACHE_HOME"] = str(tmp_path / "home")
        time.sleep(0.1 * rank.index)
        return cache.cached("kernel.so", ["source"], build, Path.read_text)

    assert launcher.run(3, run) == ["first\nsecond\n"] * 3
    assert (tmp_path / "builds").read_text() == "x"


def test_a_failed_build_leaves_nothing_to_load(tmp_path):
    def build(output):
        output.write_text("whole")
        raise cache.BuildError("planted")

    with pytest.raises(cache.BuildError, match="planted"):
        fetch(build)
    assert not list(tmp_path.rglob("*.so"))


def test_a_damaged_file_is_built_again(tmp_path):
    path = fetch()
    assert path.parent == tmp_path / "home/metricbench/kernels"
    path.write_text("damaged")
    assert fetch() == path


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize("error", [("No locks available",), (errno.ENOLCK, ""), (errno.ENOSYS, "")])
def test_a_file_system_without_locks_is_no_obstacle(monkeypatch, tmp_path, error):
    def refuse(*arguments):
        raise OSError(*error)

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert fetch().is_relative_to(tmp_path / "home")


def test_an_unwritable_cache_gives_way_to_a_temporary_folder_only_if_that_is_private(tmp_path):
    (tmp_path / "home").write_text("a file in the way stops root too")
    folder = fetch().parent
    assert folder == tmp_path / f"metricbench-kernels-{os.getuid()}"
    folder.chmod(0o777)
    with pytest.raises(cache.BuildError, match=r"not private.*Set XDG_CACHE_HOME"):
        fetch()
