"""Logs host synchronisations, by the same rule on the fake CUDA device and on a real GPU.

A synchronisation is one call into torch that makes the host wait for the device. It counts once however
often it waits inside, since the first wait has already emptied the device's queue.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from .call_sites import CallSite, current_site

_OPERATORS = {"__getitem__": "indexing", "__setitem__": "indexed assignment", "__contains__": "in"}
_READS = {"item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__index__"}
_CUDA_WARNING = "called a synchronizing CUDA operation"


class SyncLog(TorchFunctionMode):
    """Intercepts each call from Python into torch, but not the calls that torch then makes itself."""

    def __init__(self) -> None:
        super().__init__()
        self.syncs: list[CallSite] = []
        self.reads: list[CallSite] = []
        """The calls that handed a tensor's values to Python or NumPy, on any device."""
        self._call: str | None = None
        self._waited = False

    def log_wait(self, operation: str) -> None:
        """Log a wait under the name of the current call, or as `operation` if there is none (TorchScript)."""
        if self._call is None or not self._waited:
            self._waited = True
            self.syncs.append(current_site(self._call or operation))

    def call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return func(*args, **kwargs)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        operation = _OPERATORS.get(name, name.strip("_"))
        if name in _READS:
            self.reads.append(current_site(operation))
        with self._calling(operation):
            return self.call(func, args, kwargs or {})

    @contextmanager
    def _calling(self, operation: str) -> Iterator[None]:
        self._call, self._waited = operation, False
        try:
            yield
        finally:
            self._call = None

    def wrap_wait(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function that only waits, such as `torch.cuda.synchronize`, so that each call is logged."""

        def wait(*args: Any, **kwargs: Any) -> Any:
            with self._calling("synchronize"):
                self.log_wait("synchronize")
                return function(*args, **kwargs)

        return wait


@contextmanager
def measured_syncs() -> Iterator[SyncLog]:
    """Log what CUDA's sync debug mode reports, and the explicit waits that it leaves out."""
    log = SyncLog()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if _CUDA_WARNING in str(message):
            log.log_wait("synchronize")

    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="always"))
        stack.enter_context(patch.object(warnings, "showwarning", show))
        for owner in (torch.cuda, torch.accelerator, torch.cuda.Event):
            stack.enter_context(patch.object(owner, "synchronize", log.wrap_wait(owner.synchronize)))
        stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
        torch.cuda.set_sync_debug_mode("warn")
        with log:
            yield log
