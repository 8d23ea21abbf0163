"""Has the operating system keep a process from changing files and from reaching other machines.

An audit runs a script's metric again, and that metric may save or upload its results. There are two ways to
stop it, and the first that the system allows is used:

namespaces  The process gets a private view of the files. Every mount is read-only, with an overlay in memory
            on top, so that writes succeed and then vanish. Its network has a loopback device and no other.
Landlock    Writes outside a scratch folder fail. A seccomp filter covers what Landlock does not: a file's
            mode, owner and times, and new connections.

Both bind the whole process only if it has one thread, so the steps come at three points of a rank's life:

    confinement.enter_namespaces()        # in the parent of the ranks, which then share one view
    confinement.restrict(scratch, ...)    # in each rank, before it joins the others
    if seal(): ...                        # after it has joined, and before the untrusted code

This guards against what a metric does in good faith. Confined code can still read every file of the user.
"""

import ctypes
import errno
import fcntl
import os
import re
import socket
import stat
import struct
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

# From Linux's headers. These system calls have the same number on every architecture.
_MOUNT_SETATTR, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 442, 444, 445, 446
_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_MS_BIND, _MS_PRIVATE, _AT_RECURSIVE, _READ_ONLY = 0x1000, 0x40000, 0x8000, 1
_SIOCSIFFLAGS, _IFF_UP, _PR_SET_NO_NEW_PRIVS = 0x8914, 1, 38
_CAPABILITY_VERSION, _FILE_CAPABILITIES = 0x20080522, 0b1011
"""The latter are CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER, by which root uses other users' files."""
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_ALLOW, _RETURN_ERRNO, _ALL_THREADS, _NOT_EQUAL = 0x7FFF0000, 0x50000, 4, 1

_METADATA_CALLS = (
    *("chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat"),
    *("utime", "utimes", "futimesat", "utimensat"),
    *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
)
_NEWER_METADATA_CALLS = (452, 463, 466, 469)
"""fchmodat2, setxattrat, removexattrat and file_setattr, whose names an older libseccomp does not know."""
_KERNEL_FILE_SYSTEMS = ("proc", "sysfs", "devpts", "mqueue", "hugetlbfs", "autofs")
_SHARED_MEMORY = Path("/dev/shm")

_REFUSALS = (
    *map(os.strerror, (errno.EACCES, errno.EPERM, errno.EROFS, errno.EXDEV, errno.EOVERFLOW)),
    os.strerror(errno.ENETUNREACH),
    f"[Errno {errno.ECONNREFUSED}]",  # Not gloo's own message, which has the text alone.
    "name resolution",
    "cannot be opened",  # torch.save
)


class Protection(Enum):
    NONE = auto()
    FILES = auto()
    """Landlock is in force, and `seal` has yet to close the network."""
    COMPLETE = auto()


_protection = Protection.NONE


class Blocked(Exception):
    """Confined code failed on a file or a connection, which is no fault of that code."""


@dataclass(frozen=True)
class Confinement:
    writable: tuple[Path, ...] = ()
    """Folders of the harness in which what the ranks write must last."""

    def enter_namespaces(self) -> None:
        """Give this process and its later children private files and a private network, if it can be done."""
        global _protection
        if not (_is_one_linux_thread() and _namespaces_work()):
            return
        folder, temporary = Path.cwd(), Path(tempfile.gettempdir())
        _unshare()
        _overlay_everything([folder, temporary, Path(os.environ.get("HOME", "/"))], self.writable)
        os.chdir(folder)
        _reopen_read_only()
        _drop_privileges()
        if not os.access(temporary, os.W_OK):
            tempfile.tempdir = str(_SHARED_MEMORY)
        _protection = Protection.COMPLETE

    def join_namespaces(self, pid: int) -> None:
        """Share the private files and network that `enter_namespaces` has given another process, if any."""
        global _protection
        links = {kind: Path(f"/proc/{pid}/ns/{kind}") for kind in ("user", "mnt", "net")}
        private = [
            link
            for kind, link in links.items()
            if link.exists() and not link.samefile(f"/proc/self/ns/{kind}")
        ]
        if not private:
            return
        folder = Path.cwd()
        for descriptor in [os.open(link, os.O_RDONLY) for link in private]:
            _call("setns", descriptor, 0)
            os.close(descriptor)
        os.chdir(folder)
        _reopen_read_only()
        _drop_privileges()
        _protection = Protection.COMPLETE

    def restrict(self, scratch: str, *, on_cpu: bool) -> None:
        """Where there are no namespaces, let this process write in `scratch` alone, if Landlock can do that.

        Ranks on GPUs are left as they are, since they connect late and through files in /dev/shm.
        """
        global _protection
        if _protection is Protection.NONE and on_cpu and _is_one_linux_thread() and _landlock_works():
            _reopen_read_only()
            _drop_privileges()
            _apply_landlock([Path(scratch), *self.writable])
            _protection = Protection.FILES
        if _protection is not Protection.NONE:
            os.environ["TMPDIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.tempdir = scratch


def seal() -> bool:
    """Complete this process's confinement if it has begun, and return whether the process is confined."""
    global _protection
    if _protection is Protection.FILES:
        _apply_seccomp()
        _protection = Protection.COMPLETE
    return _protection is Protection.COMPLETE


def attributed(error: BaseException) -> BaseException:
    """Return a `Blocked` in place of an error that the confinement may have caused, or else the error."""
    cause: BaseException | None = error
    seen: list[BaseException] = []
    while _protection is not Protection.NONE and cause is not None and cause not in seen:
        if isinstance(cause, FileNotFoundError) or any(text in str(cause) for text in _REFUSALS):
            blocked = Blocked(
                "recorded code may not change files or use the network, and it failed on that: "
                f"{type(cause).__name__}: {' '.join(str(cause).split())[:300]}"
            )
            blocked.__cause__ = error
            return blocked
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    return error


def _is_one_linux_thread() -> bool:
    return sys.platform == "linux" and len(list(Path("/proc/self/task").glob("*"))) == 1


def _namespaces_work() -> bool:
    """Try them in a child. Some systems refuse only the later steps, and `unshare` cannot be undone."""
    if (child := os.fork()) == 0:
        try:
            _unshare()
            _mount("tmpfs", _SHARED_MEMORY, "tmpfs")
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _unshare() -> None:
    """Enter new namespaces, in which every mount is read-only and only the loopback device is up."""
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", _NEW_MOUNTS | _NEW_NETWORK)
    except PermissionError:
        _call("unshare", _NEW_USERS | _NEW_MOUNTS | _NEW_NETWORK)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _set_mount(Path("/"), _AT_RECURSIVE, add=_READ_ONLY, propagation=_MS_PRIVATE)
    _set_mount(Path("/proc"), remove=_READ_ONLY)  # CUDA does not start unless it can name its threads there.
    with socket.socket(type=socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _overlay_everything(usual: list[Path], writable: tuple[Path, ...]) -> None:
    """Make folders take writes in memory. One that can have no overlay stays read-only.

    Without privileges, an overlay cannot write below another user's folder. So the `usual` folders, which may
    lie in one, get overlays of their own.
    """
    mounts = _mount_points()
    forks = {parent for point in mounts for parent in point.parents}
    leaves = list(_leaves(Path("/"), forks, mounts))
    layered = sorted({*leaves, *(one.resolve() for one in usual)} - forks)
    lowers, kept = dict(_opened(layered)), dict(_opened([one.resolve() for one in writable]))
    _mount("tmpfs", _SHARED_MEMORY, "tmpfs")
    memory = os.open(_SHARED_MEMORY, os.O_PATH)
    for number, (path, lower) in enumerate(lowers.items()):
        upper, work = (Path(f"/proc/self/fd/{memory}/.{name}-{number}") for name in ("upper", "work"))
        with suppress(OSError):
            upper.mkdir()
            work.mkdir()
            options = f"lowerdir=/proc/self/fd/{lower},upperdir={upper},workdir={work},userxattr"
            _mount("overlay", path, "overlay", options=options)
    for path, descriptor in kept.items():
        _mount(f"/proc/self/fd/{descriptor}", path, flags=_MS_BIND)
        _set_mount(path, remove=_READ_ONLY)
    for descriptor in (memory, *lowers.values(), *kept.values()):
        os.close(descriptor)


def _mount_points() -> dict[Path, str]:
    """Return the type of the file system at each mount point."""
    lines = (line.split() for line in Path("/proc/self/mounts").read_bytes().splitlines())
    return {
        Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), point))): kind.decode()
        for _, point, kind, *_ in lines
    }


def _leaves(folder: Path, forks: set[Path], mounts: dict[Path, str]) -> Iterator[Path]:
    """Yield the largest folders that hold no mount, as an overlay requires. `forks` are those that hold one.

    On the way it hides disks, pipes and sockets, through which a process can write on a read-only mount.
    """
    with suppress(OSError):
        for path in list(folder.iterdir()):
            if mounts.get(path) in _KERNEL_FILE_SYSTEMS:
                continue
            with suppress(OSError):
                mode = path.lstat().st_mode
                if stat.S_ISDIR(mode) and path in forks:
                    yield from _leaves(path, forks, mounts)
                elif stat.S_ISDIR(mode) and (path == _SHARED_MEMORY or not path.is_relative_to("/dev")):
                    yield path
                elif stat.S_ISBLK(mode) or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                    _mount(os.devnull, path, flags=_MS_BIND)


def _opened(folders: list[Path]) -> Iterator[tuple[Path, int]]:
    for folder in folders:
        with suppress(OSError):
            yield folder, os.open(folder, os.O_PATH | os.O_DIRECTORY)


def _mount(source: str, target: Path, kind: str = "", *, flags: int = 0, options: str = "") -> None:
    _call("mount", os.fsencode(source), bytes(target), kind.encode(), flags, options.encode())


def _set_mount(path: Path, flags: int = 0, *, add: int = 0, remove: int = 0, propagation: int = 0) -> None:
    attributes = struct.pack("4Q", add, remove, propagation, 0)
    _call("syscall", _MOUNT_SETATTR, -1, bytes(path), flags, attributes, len(attributes))


def _landlock_works() -> bool:
    try:
        ctypes.CDLL("libseccomp.so.2")
        return _call("syscall", _CREATE_RULESET, 0, 0, 1) >= 3  # Earlier versions allow any truncation.
    except OSError:
        return False


def _apply_landlock(writable: list[Path]) -> None:
    everything = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER | _TRUNCATE
    devices = (Path(parent, name) for parent, _, names in os.walk("/dev") for name in names)
    rights = {path: _WRITE_FILE for path in devices if not path.is_symlink() and path.is_char_device()}
    rights |= {Path("/proc"): _WRITE_FILE | _TRUNCATE} | dict.fromkeys(writable, everything)
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("Q", everything), 8, 0)
    for path, allowed in rights.items():
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_PATH)
            _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
            os.close(descriptor)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _apply_seccomp() -> None:
    """Make every thread's changes of metadata do nothing, and its attempts to connect fail."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(_ALLOW))

    def answer(call: str | int, code: int, condition: bytes | None = None) -> int:
        number = call if isinstance(call, int) else library.seccomp_syscall_resolve_name(call.encode())
        count = 1 if condition else 0
        return int(library.seccomp_rule_add_array(rules, _RETURN_ERRNO | code, number, count, condition))

    results = [
        library.seccomp_attr_set(rules, _ALL_THREADS, 1),
        *(answer(call, 0) for call in (*_METADATA_CALLS, *_NEWER_METADATA_CALLS)),
        *(answer(call, errno.EPERM) for call in ("connect", "io_uring_setup")),
        # CUDA makes a local socket as it starts.
        answer("socket", errno.EPERM, struct.pack("IIQQ", 0, _NOT_EQUAL, socket.AF_UNIX, 0)),
        library.seccomp_load(rules),
    ]
    library.seccomp_release(rules)
    if failure := min(results):
        raise OSError(-failure, f"no seccomp filter can be set: {os.strerror(-failure)}")


def _reopen_read_only() -> None:
    """Open anew each file and folder that this process has inherited, but for its standard streams."""
    for link in list(Path("/proc/self/fd").iterdir()):
        with suppress(FileNotFoundError):
            descriptor, status = int(link.name), link.stat()
            if descriptor > 2 and status.st_nlink and (link.is_file() or link.is_dir()):
                path = link.readlink()
                copy = os.open(path if os.access(path, os.R_OK) else os.devnull, os.O_RDONLY)
                os.dup2(copy, descriptor, inheritable=False)
                os.close(copy)


def _drop_privileges() -> None:
    """Give up, for good, the right to undo mounts and to reach into other processes."""
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    header, held = struct.pack("Ii", _CAPABILITY_VERSION, 0), ctypes.create_string_buffer(24)
    _call("capget", header, held)
    kept = struct.unpack_from("I", held)[0] & _FILE_CAPABILITIES
    _call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def _call(function: str, *arguments: object) -> int:
    """Call a function of the C library, and raise `OSError` if it fails."""
    words = (ctypes.c_long(one) if isinstance(one, int) else one for one in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result
