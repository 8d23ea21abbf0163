"""Chooses the programs of each scenario that one implementation can run on this machine."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..catalog import Definition
from ..inputs.own import OwnBatches
from ..plugins.building import wrong_device
from .program import Program
from .scenarios import NotTried, own_programs, programs


@dataclass(frozen=True)
class SubjectPrograms:
    definition: Definition
    params: Mapping[str, Any]
    own: OwnBatches | None
    smallest: int
    """The smallest world size that is verified."""
    seed: int
    shipped: bool
    device: str
    devices: tuple[str, ...]
    """Those that the implementation runs on."""

    def of(self, scenario: str, size: int) -> Iterator[Program]:
        """Yield the programs one by one. If there are none, raise `NotTried` where users should know why."""
        played, reason = False, None
        try:
            for program in self._all(scenario, size):
                if (reason := self._obstacle(program)) is None:
                    played = True
                    yield program
        except NotTried as cause:
            if reason is None and size == self.smallest and not self._draws_rows:
                reason = f"not tried: {cause}"
        if reason and not played:
            raise NotTried(reason)

    @property
    def _draws_rows(self) -> bool:
        return self.own is None or self.own.fit(self.definition.kind) or self.definition.catalogued

    def _all(self, scenario: str, size: int) -> Iterator[Program]:
        named = scenario, self.definition, self.params
        if self._draws_rows:
            smallest = size == self.smallest
            yield from programs(*named, size, smallest=smallest, seed=self.seed, shipped=self.shipped)
        if self.own:
            yield from own_programs(*named, self.own, size, seed=self.seed)

    def _obstacle(self, program: Program) -> str | None:
        """Say why the program cannot run here: None if it can, and "" if that is not worth a verdict."""
        if program.nccl_rules or program.needs_gpu:
            if "cuda" not in self.devices:
                return ""
            if self.device == "cpu" and program.needs_gpu:
                return "needs a GPU" * (program.world_size == self.smallest)
            # The value expected on the user's batches comes from the same implementation, on this device.
            if not program.own:
                return None
        return None if self.device in self.devices else wrong_device(self.devices)
