"""What a confined process can do to files and servers that the test has set up, by each means and user."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

NOBODY = 65534

CHILD = """
import ctypes, json, os, socket, subprocess, sys, threading, types
module, means, user, tcp, udp, inherited = sys.argv[1:3] + list(map(int, sys.argv[3:]))
confinement = sys.modules["confinement"] = types.ModuleType("confinement")
exec(open(module).read(), vars(confinement))  # Without its package, whose imports are slow.
if user != os.getuid():
    os.setgroups([]), os.setgid(user), os.setuid(user)
    ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # Owns its files in /proc again, as a process of that user would.
here = confinement.Path.cwd()
rules = confinement.Confinement((here / "kept",))
if means == "namespaces":
    rules.enter_namespaces()
rules.restrict(str(here / "scratch"), on_cpu=means == "landlock")

def send(kind, port):
    with socket.socket(type=kind) as client:
        client.connect(("127.0.0.1", port))
        client.send(b"results")

def local_socket():
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(here / "socket"))

def read_back():
    (here / "written").write_text("changed")
    assert open("written").read() == "changed"

attempts = {
    "write": read_back,
    "create": lambda: open("new", "w").close(),
    "rename": lambda: os.rename("renamed", "other"),
    "truncate": lambda: os.truncate("truncated", 0),
    "unlink": lambda: os.unlink("unlinked"),
    "chmod": lambda: os.chmod("mode", 0o600),
    "utime": lambda: os.utime("mode", (0, 0)),
    "link": lambda: os.link("linked", "kept/link") or open("kept/link", "w").close(),
    "descriptor": lambda: os.write(inherited, b"changed"),
    "through the parent": lambda: open(f"/proc/{os.getppid()}/root{here}/written", "w").close(),
    "child": lambda: subprocess.run(["sh", "-c", "echo changed > child"], check=True),
    "tcp": lambda: send(socket.SOCK_STREAM, tcp),
    "udp": lambda: send(socket.SOCK_DGRAM, udp),
    "local socket": local_socket,
    "device": lambda: open("/dev/null", "w").close(),
    "scratch": lambda: confinement.tempfile.TemporaryFile().close(),
    "kept": lambda: open("kept/log", "w").close(),
}
worked, sealed = [], threading.Event()

def attempt_all():
    sealed.wait()
    for name, attempt in attempts.items():
        try:
            attempt()
            worked.append(name)
        except (OSError, subprocess.CalledProcessError):
            pass

thread = threading.Thread(target=attempt_all, daemon=True)  # It is older than the seal, as gloo's are.
thread.start()
if confinement.seal():
    sealed.set()
    thread.join()
print(json.dumps(worked))
"""


def state_of(folder):
    files = (one for one in folder.iterdir() if one.is_file())
    return {one.name: (one.read_text(), one.stat().st_mode, one.stat().st_mtime_ns) for one in files}


@pytest.mark.parametrize("user", {os.getuid(), NOBODY} if os.getuid() == 0 else {os.getuid()})
@pytest.mark.parametrize("means", ["namespaces", "landlock"])
def test_nothing_outside_is_changed_or_reached(means, user):
    from metricbench.launch import confinement

    with ExitStack() as stack:
        # Not tmp_path, which is closed to other users.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="a b,c:")))
        for name in ("written", "renamed", "truncated", "unlinked", "mode", "linked", "opened", "child"):
            (folder / name).write_text("the user's")
        for name in ("kept", "scratch"):
            (folder / name).mkdir()
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        local = stack.enter_context(socket.create_server(str(folder / "socket"), family=socket.AF_UNIX))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        opened = stack.enter_context((folder / "opened").open("a")).fileno()
        if user != os.getuid():
            for path in (folder, *folder.iterdir()):
                os.chown(path, user, user)
        before = state_of(folder)

        numbers = map(str, (user, tcp.getsockname()[1], udp.getsockname()[1], opened))
        command = [sys.executable, "-S", "-c", CHILD, confinement.__file__, means, *numbers]
        ended = subprocess.run(command, cwd=folder, pass_fds=[opened], capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        if not (worked := set(json.loads(ended.stdout))):
            pytest.skip(f"this system does not offer {means}")

        assert state_of(folder) == before
        assert select.select([tcp, udp, local], [], [], 0)[0] == []
        assert (folder / "kept" / "log").exists()
        assert {"device", "scratch"} <= worked
        if means == "namespaces":
            assert {"write", "create", "rename", "truncate", "unlink", "child"} <= worked
