"""Turns a request into a stored run: discovers what there is, plans the work, and does it.

inventory  The metrics, implementations and workloads that the code under test offers, and the machine.
case       One point of the config's axes, in which several implementations are timed.
subject    One implementation of one metric, which goes through the scenarios.
plan       All the cases and subjects of a run.
task       A piece of the plan whose records are stored together. `--resume` skips the stored ones.
stage      The tasks of one kind: timing, profiling, checking a case's data, or verifying subjects.
"""

from .setup import Setup, set_up

__all__ = ["Setup", "set_up"]
