"""Why an implementation costs what it does: exact counts and traces, from launches that are not timed."""

from .cases import profile_cases

__all__ = ["profile_cases"]
