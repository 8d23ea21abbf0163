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
        self._stock: dict[Kind, deque[Group]] = defaultdict(deque)
        self._recent: deque[Kind] = deque(maxlen=2 * _DEPTH)
        self._timing = False
        self._lock = threading.Lock()

    def take(self, kind: Kind, start: Callable[[], Group]) -> Group:
        """Return the oldest spare of this kind, or else a new group, and start further ones."""
        with self._lock:
            stock = self._stock[kind]
            ran_out = not stock
            group = start() if ran_out else stock.popleft()
            try:
                # Timing must wait for every start, so there they are made together, and seldom.
                if kind in self._recent and (ran_out or not self._timing):
                    while len(stock) < _DEPTH and self._make_room(kind):
                        stock.append(start())
                self._recent.append(kind)
                if self._timing:
                    self._settle()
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
            for stock in self._stock.values():
                while stock:
                    stock.pop().close()

    def _settle(self) -> None:
        for stock in self._stock.values():
            for group in list(stock):
                with suppress(JobFailed):  # A group that is really needed will fail again, and be reported.
                    group.join()
                if group.closed:
                    stock.remove(group)

    def _make_room(self, kind: Kind) -> bool:
        """End spares until one more of `kind` fits: those of a kind that is out of use, or has more."""
        while not self._fits(kind):
            others = [other for other, stock in self._stock.items() if stock and other != kind]
            most = max(others, key=lambda one: (one not in self._recent, len(self._stock[one])), default=None)
            if most is None or (
                most in self._recent and len(self._stock[most]) <= len(self._stock[kind]) + 1
            ):
                return False
            self._stock[most].pop().close()
        return True

    def _fits(self, kind: Kind) -> bool:
        sizes = [kind.ranks, *(other.ranks for other, stock in self._stock.items() for _ in stock)]
        ranks, contexts = self._limits
        return sum(sizes) <= ranks and sum(-(-size // self._cards) for size in sizes) <= contexts
