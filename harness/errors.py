"""The errors for bad input, a declined case and a fault of the machine, and the wording that they share."""

import errno
import os
from collections.abc import Iterable
from difflib import get_close_matches

_ERROR_CODES = ("ENOSPC", "EDQUOT", "EFBIG", "EIO", "ESTALE", "EMFILE", "ENFILE", "EAGAIN")
# C++ libraries and compilers pass on an error's text and not its code. Lack of memory is not listed, since
# a metric that asks for too much is itself at fault.
_MACHINE_FAULTS = (
    *(os.strerror(getattr(errno, name)) for name in _ERROR_CODES),
    "File size limit exceeded",
    "can't start new thread",
    "No usable temporary directory",
)


class UsageError(ValueError):
    """Bad usage or input. The message names the place, the cause and the way out; commands exit with 2."""


class Unsupported(Exception):
    """Raised on every rank, with the reason, by an implementation that cannot run a case: it is skipped."""


class LibraryFaultWarning(UserWarning):
    """`mb.assert_metric` found a fault that the metric only inherits from its library's base class."""


class MachineFault(OSError):
    """The machine failed, as with a full disk. No implementation is to blame; commands exit with 1."""


def machine_fault_in(text: str) -> str | None:
    """Return the last line of an error's `text` that names a fault of the machine, or None."""
    lines = reversed(text.splitlines())
    return next((line.strip() for line in lines if any(fault in line for fault in _MACHINE_FAULTS)), None)


def machine_fault_behind(error: BaseException) -> str | None:
    """Describe the fault of the machine that `error` is or was caused by. Return None if there is none."""
    if isinstance(error, MachineFault):
        return str(error)
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return "the machine is out of memory"
    cause = error.__cause__
    return machine_fault_in(str(error)) or (None if cause is None else machine_fault_behind(cause))


def file_error(path: object, problem: str, error: OSError, advice: str = "") -> MachineFault | UsageError:
    """Make the error for a file that cannot be used. `advice` is for a user who has named the wrong one."""
    message = f"{path}: {problem}: {error.strerror}"
    if machine_fault_in(str(error.strerror)):
        return MachineFault(message)
    return UsageError(f"{message}. {advice}" if advice else message)


def suggest(name: str, known: Iterable[str]) -> str:
    """Write the advice for an unknown name: the nearest known name, or else all of them."""
    names = {candidate.lower(): candidate for candidate in known}
    if nearest := get_close_matches(name.lower(), names, n=1):
        return f'Did you mean "{names[nearest[0]]}"?'
    return f"Choose from: {', '.join(sorted(names.values()))}." if names else "There are none."
