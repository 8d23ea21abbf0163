"""Moved to `cards`."""

from typing import Any

from ..launch import Group, Rank
from ..launch.launcher import _ON_GPUS
from .cards import CardLog


def read(rank: Rank) -> None:
    pass


class GpuLog(CardLog):
    def __init__(self, group: Group) -> None:
        super().__init__(group, "cuda" if group in _ON_GPUS else "cpu", group.call)

    def add(self, _: Any) -> None:
        self.read()
