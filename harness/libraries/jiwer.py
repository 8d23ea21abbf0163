"""jiwer, whose error rates are functions."""

from .library import Library


class Jiwer(Library):
    name = distribution = "jiwer"
