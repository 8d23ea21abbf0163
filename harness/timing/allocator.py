"""Sets up glibc's allocator in a rank, so that the page faults in a timed span are those of a real job."""

import ctypes

# The parameters' numbers in malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 32 << 20


def settle() -> None:
    """Set the thresholds that glibc reaches in a long-running job.

    It maps and unmaps each large block until it has freed a larger one, of up to 32 MiB. Before that point,
    temporaries cost page faults that depend on which contender ran first.
    """
    _set(_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
    _set(_TRIM_THRESHOLD, 2 * _LARGEST_HEAP_BLOCK)


def keep_freed_memory() -> None:
    """Stop the heap from shrinking, until the next `settle`.

    A loop's batches are held until its value is verified, so a step cannot reuse the last step's memory as
    it would in a real job. It can reuse the last pass's, which saves it the same page faults.
    """
    _set(_TRIM_THRESHOLD, -1)


def _set(parameter: int, value: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # Other C libraries may lack it.
        mallopt(parameter, value)
