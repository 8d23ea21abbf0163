"""Starts groups of ranks before they are needed, since a CUDA context and NCCL take seconds to set up."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple

from .failure import JobFailed
from .group import Group

_DEPTH = 6
"""The most spare groups of one kind."""


class Kind(NamedTuple):
    """Groups of one kind can stand in for each other."""

    settings: Hashable
    ranks: int
    """The ranks on the first node, which has the most."""


class Spares(AbstractContextManager["Spares"]):
    """Holds groups that have started and have run nothing. Threads may share it.

    A kind gets spares from its second use on. Together they stay within `ranks` on one node and `contexts`
    on the first of its `cards`, which has the most.
    """

    def __init__(self, device: str, *, ranks: int, contexts: int, cards: int) -> None:
        self.device = device
        self._limits = ranks, contexts
        self._cards = cards
        self._by_kind: dict[Kind, deque[Group]] = defaultdict(deque)
        self._recent: deque[Kind] = deque(maxlen=2 * _DEPTH)
        self._timing = False
        self._lock = threading.Lock()

    def take(self, kind: Kind, start: Callable[[], Group]) -> Group:
        """Return the oldest spare of this kind, or else a new group, and start further ones."""
        with self._lock:
            groups = self._by_kind[kind]
            ran_out = not groups
            group = start() if ran_out else groups.popleft()
            try:
                # Timing must wait for every start, so there they are made together, and seldom.
                if kind in self._recent and (ran_out or not self._timing):
                    while len(groups) < _DEPTH and self._make_room(kind):
                        groups.append(start())
                self._recent.append(kind)
                if self._timing:
                    self._wait_until_started()
            except BaseException:
                group.close()
                raise
            return group

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Within this block, `take` returns only once all spares have started, and so are asleep."""
        self._timing = True
        try:
            yield
        finally:
            self._timing = False

    def __exit__(self, *_: object) -> None:
        with self._lock:
            for groups in self._by_kind.values():
                while groups:
                    groups.pop().close()

    def _wait_until_started(self) -> None:
        for groups in self._by_kind.values():
            for group in list(groups):
                with suppress(JobFailed):  # A group that is really needed will fail again, and be reported.
                    group.join()
                if group.closed:
                    groups.remove(group)

    def _make_room(self, kind: Kind) -> bool:
        """End spares until one more of `kind` fits: those of a kind that is out of use, or has more."""
        while not self._fits(kind):
            others = [other for other, groups in self._by_kind.items() if groups and other != kind]
            most = max(
                others, key=lambda one: (one not in self._recent, len(self._by_kind[one])), default=None
            )
            if most is None or (
                most in self._recent and len(self._by_kind[most]) <= len(self._by_kind[kind]) + 1
            ):
                return False
            self._by_kind[most].pop().close()
        return True

    def _fits(self, kind: Kind) -> bool:
        sizes = [kind.ranks, *(other.ranks for other, groups in self._by_kind.items() for _ in groups)]
        ranks, contexts = self._limits
        return sum(sizes) <= ranks and sum(-(-size // self._cards) for size in sizes) <= contexts
