"""Pickles a script's metrics so that another process can build them, on a CPU and with no process group."""

import copyreg
import io
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import torch
import torch.distributed as dist

from ..plugins.adapters import library_of
from .events import Origin
from .recording.hooks import unwatched

Reference = tuple[Origin, int]
"""A source, and one of its parts."""


class MetricPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles one metric. `known` returns the reference to write in place of an object, or None."""

    def __init__(
        self, metric: Any, is_metric: Callable[[Any], bool], known: Callable[[Any], Reference | None]
    ) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream)
        self._metric, self._is_metric, self._known = metric, is_metric, known
        self.parts = [metric]
        """The metric, and then the metrics within it that were pickled."""
        self.references: dict[Reference, None] = {}
        self.has_subgroup = False

    def pickled(self) -> bytes:
        # Under multiprocessing's spawn the script has this name, under which no other process can import it.
        if spawned := sys.modules.get("__mp_main__"):
            cloudpickle.register_pickle_by_value(spawned)
        try:
            self.dump(self._metric)
            self.dump(self.parts)
        finally:
            if spawned:
                cloudpickle.unregister_pickle_by_value(spawned)
        return self._stream.getvalue()

    def persistent_id(self, value: Any) -> Reference | None:
        if reference := self._known(value):
            self.references[reference] = None
        return reference

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)  # isinstance() would ask an object for attributes, and ignite's metrics have all.
        if value is not self._metric and self._is_metric(value):
            self.parts.append(value)
        if original := unwatched(value):
            return unchanged, (original,)
        if issubclass(kind, dist.ProcessGroup):
            self.has_subgroup |= value.size() != dist.get_world_size()
            return unchanged, (None,)
        if any(base.__module__ == "ignite.engine.engine" for base in kind.__mro__):
            return unchanged, (None,)
        if kind is torch.device:
            return torch.device, ("cpu",)
        if issubclass(kind, torch.Tensor) and (not value.is_cpu or not value.is_leaf):
            copy = value.detach().cpu()
            return (torch.nn.Parameter, (copy, False)) if kind is torch.nn.Parameter else (unchanged, (copy,))
        if value is self._metric and library_of(value) == "ignite":
            # Batches are recorded after the transform, which may hold the whole model.
            return copyreg.__newobj__, (kind,), vars(value) | {"_output_transform": unchanged}  # type: ignore[attr-defined]
        return super().reducer_override(value)


def load_parts(pickled: bytes, sources: Mapping[Origin, list[Any]]) -> list[Any]:
    """Build the `parts` of a `MetricPickler`. `sources` has the parts of each source that they refer to."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: Reference) -> Any:
            return sources[reference[0]][reference[1]]

    unpickler = Unpickler(io.BytesIO(pickled))
    unpickler.load()
    return list(unpickler.load())


def unchanged(value: Any) -> Any:
    return value
