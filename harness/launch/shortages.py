"""Tests whether this machine has run out of something that ranks need."""

import tempfile
import threading

_ROOM_BYTES = 4 << 20


def find_shortages() -> list[str]:
    """Try to write a temporary file and to start a thread, and describe each attempt that fails.

    A failed job is followed by this test, since a library that meets a full disk may crash or raise anything.
    """
    shortages = []
    try:
        with tempfile.TemporaryFile() as file:
            file.write(bytes(_ROOM_BYTES))
    except OSError as error:
        folder = tempfile.gettempdir()
        shortages.append(f"the temporary folder {folder} (TMPDIR) cannot be written: {error.strerror}")
    try:
        thread = threading.Thread()
        thread.start()
        thread.join()
    except RuntimeError:
        shortages.append("the machine allows no more processes or threads")
    return shortages
