"""Pickles a script's metrics so that another process can build them, on a CPU and with no process group.

`load_parts` is the one way by which recorded code comes to run again, and so it enforces the confinement.
"""

import copyreg
import io
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle
import torch
import torch.distributed as dist

from ..errors import Unsupported
from ..launch import confinement
from ..libraries import LIBRARIES, library_of
from .events import Origin
from .recording.hooks import unwatched

Reference = tuple[Origin, int]
"""A source, and one of its parts."""

_LIBRARY_PACKAGES = (
    *(package for library in LIBRARIES for package in library.metric_modules),
    *("metricbench", "numpy.core", "numpy._core", "numpy.dtypes"),
    *("torch.nn", "torch._C", "torch._tensor", "torch._utils", "torch.storage"),
    *("builtins", "collections", "copyreg", "functools", "operator", "_operator", "types", "typing"),
)
"""What a library's metric is made of. A process that is not confined loads nothing else, but for the next."""
_LIBRARY_NAMES = ("numpy.dtype", "numpy.ndarray")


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
        if library_of(value).is_left_out(value):
            return unchanged, (None,)
        if kind is torch.device:
            return torch.device, ("cpu",)
        if issubclass(kind, torch.Tensor) and (not value.is_cpu or not value.is_leaf):
            copy = value.detach().cpu()
            return (torch.nn.Parameter, (copy, False)) if kind is torch.nn.Parameter else (unchanged, (copy,))
        if value is self._metric and (transforms := library_of(value).transforms(value)):
            # Batches are recorded after the transform, which may hold the whole model.
            return copyreg.__newobj__, (kind,), vars(value) | dict.fromkeys(transforms, unchanged)  # type: ignore[attr-defined]
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, sources: Mapping[Origin, list[Any]]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._sources = sources

    def persistent_load(self, reference: Reference) -> Any:
        return self._sources[reference[0]][reference[1]]


class _LibrariesOnly(_Unpickler):
    """Refuses the script's own classes and functions, before any of their modules is imported."""

    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("cloudpickle."):
            if f"{module}.{name}" not in _LIBRARY_NAMES:
                _require_library(module, name)
            return super().find_class(module, name)
        # cloudpickle's helpers rebuild what cannot be imported: the script's code, and libraries' lambdas.
        return partial(_call_helper, super().find_class(module, name))


def _call_helper(helper: Callable[..., Any], *arguments: Any) -> Any:
    match helper.__name__:
        case "_make_function":
            _require_library(arguments[1].get("__name__", ""), arguments[2])
        case "subimport":
            _require_library(arguments[0], "*")
        case "_make_skeleton_class":
            _require_library("__main__", arguments[1])
        case "_make_skeleton_enum" | "dynamic_subimport":
            _require_library("__main__", "*")
    return helper(*arguments)


def _require_library(module: str, name: str) -> None:
    if module != "torch" and not any(f"{module}.".startswith(f"{one}.") for one in _LIBRARY_PACKAGES):
        raise Unsupported(
            f"the metric holds {module}.{name}, which might change files if it ran again. Neither Linux's "
            "namespaces nor Landlock prevents that in this process, so only the metric libraries' own "
            "classes may run here"
        )


def load_parts(pickled: bytes, sources: Mapping[Origin, list[Any]]) -> list[Any]:
    """Build the `parts` of a `MetricPickler`. `sources` has the parts of each source that they refer to.

    Raise `Unsupported` if they hold the script's own code and this process is not confined.
    """
    unpickler = (_Unpickler if confinement.seal() else _LibrariesOnly)(pickled, sources)
    unpickler.load()
    return list(unpickler.load())


def enter_folder(folder: str) -> None:
    """In a confined process, go to the script's working folder if that is still there."""
    if confinement.seal():
        with suppress(OSError):
            os.chdir(folder)


def unchanged(value: Any) -> Any:
    return value
