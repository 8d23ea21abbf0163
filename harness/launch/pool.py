"""Keeps groups of ranks alive between uses, since starting one on a GPU takes seconds."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from .failure import JobFailed
from .group import Group
from .launcher import Launcher
from .rank import Rank


class RankPool(AbstractContextManager["RankPool"]):
    """Lends out groups of ranks. It keeps one idle group for each launcher, that is, each code and device.

    Groups start only within `lease`. In `Launcher.timing`, none is still starting once it has returned.
    """

    def __init__(self) -> None:
        self._idle: dict[Launcher, tuple[Group, tuple[int, int, bool]]] = {}

    @contextmanager
    def lease(
        self, launcher: Launcher, world_size: int, *, threads: int = 1, distributed: bool = True
    ) -> Iterator[Group]:
        """Lend the launcher's idle group if it is of this kind, and otherwise a new one in its place.

        A group is not lent again if its borrower closes it or raises. One that is lent again has been
        through `Rank.clear`.
        """
        wanted = world_size, threads, distributed
        group, kind = self._idle.pop(launcher, (None, None))
        if group and kind != wanted:
            group.close()
        if group and not group.closed:
            with suppress(JobFailed):  # That closes the group.
                group.call(Rank.clear)
        if not group or group.closed:
            group = launcher.start(world_size, threads=threads, distributed=distributed)
        try:
            yield group
        except BaseException:
            group.close()
            raise
        self._idle[launcher] = group, wanted

    def discard(self) -> None:
        """End the idle groups, so that the next lease gets ranks that have run nothing."""
        while self._idle:
            group, _ = self._idle.popitem()[1]
            group.close()

    def __exit__(self, *_: object) -> None:
        self.discard()
