"""Explains what an implementation costs with exact counts and traces, taken on ranks that are never timed.

Terms:
    probe      A function that runs on each rank and measures some fields of a `store.Profile`.
    reading    The fields that one probe returns on one rank.
    replay     The first batches of a workload, fed to the metric again without the model or loop.
    host read  A call that hands a tensor's values to Python or NumPy, on any device.

`profile_cases` is the entry point. It runs the functions of `probes` and merges the readings of all ranks.
"""

from .cases import profile_cases

__all__ = ["profile_cases"]
