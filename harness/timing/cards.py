"""Sums up, in the supervisor, what the ranks' accelerators showed during one launch of a case."""

from collections.abc import Callable, Iterable
from typing import Any

from ..backends import backend_for
from ..backends.nvml import Reading
from ..launch import Group, Rank
from ..launch.launcher import ranks_on_card
from ..store.timings import GpuState


class CardLog:
    def __init__(self, group: Group, device: str, call: Callable[..., list[Any]]) -> None:
        """Look at the cards before the launch does any work. `call` runs a function on the group's ranks."""
        self._group = group
        self._call = call
        self._seen: dict[int, list[tuple[Reading, int | None]]] = {}
        self._at_rest: list[Reading] = [] if backend_for(device).on_host else call(_read, True)

    def read(self) -> None:
        """Take a reading after a round."""
        if not any(self._at_rest):
            return
        for rank, one in enumerate(self._call(_read, False)):
            # In a container NVML may give the host's process ids, so ours are counted and not recognised.
            listed = max(0, (one.processes or 0) - ranks_on_card(self._group, rank, one.card, one.cards))
            others: int | None = listed
            if one.hidden_process is not None:
                others = listed + int(one.hidden_process)
            elif not listed:
                others = 1 if self._at_rest[rank].hidden_process else None
            self._seen.setdefault(rank, []).append((one, others))

    def states(self) -> list[GpuState]:
        return [
            GpuState(
                rank=rank,
                sm_mhz=_range(one.sm_mhz for one, _ in seen),
                memory_mhz=_range(one.memory_mhz for one, _ in seen),
                throttled_by=sorted({cause for one, _ in seen for cause in one.throttled_by or ()}),
                other_processes=max((others for _, others in seen if others is not None), default=None),
            )
            for rank, seen in self._seen.items()
        ]


def _read(rank: Rank, at_rest: bool) -> Reading | None:
    return backend_for(rank.device).read_card(rank.device, at_rest=at_rest)


def _range(values: Iterable[int | None]) -> tuple[int, int] | None:
    known = [value for value in values if value is not None]
    return (min(known), max(known)) if known else None
