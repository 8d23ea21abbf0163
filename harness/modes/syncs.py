"""Logs host synchronisations, by the same rule on the fake CUDA device and on a real GPU.

A synchronisation is one call into torch that makes the host wait for the device. It counts once however
often it waits inside, since the first wait has already emptied the device's queue.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch.overrides import TorchFunctionMode

from .call_sites import CallSite, current_site

_OPERATORS = {"__getitem__": "indexing", "__setitem__": "indexed assignment", "__contains__": "in"}
_READS = {"item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__index__"}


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


class CountedSyncLog(SyncLog):
    """Logs each call during which a counter rises, for a device that counts its copies to the host."""

    def __init__(self, read_counter: Callable[[], int]) -> None:
        super().__init__()
        self._read_counter = read_counter

    def call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        before = self._read_counter()
        result = func(*args, **kwargs)
        if self._read_counter() > before:
            self.log_wait("copy to the host")
        return result
