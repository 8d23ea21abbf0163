"""Finds the models that a loop calls on its first batch, and notes their weights and their first outputs.

It looks through `sys.setprofile`, for the first batches alone. A hook on torch's modules would be traced by
torch.compile, or saved with the model, and would miss a script that calls `forward()` itself.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import FrameType
from typing import Any

import numpy as np
import torch

from ...backends import backend_in_use
from ...torch_internals import dispatch_mode_depth
from ..events import Fingerprint, Model
from ..row_keys import Keys, row_keys

_MOST_EVENTS = 200_000
"""How many calls and returns are looked at in one pass. Each takes under a microsecond."""
_CALLS = frozenset({"_wrapped_call_impl", "_call_impl", "forward"})
_SAMPLED = 1024
"""How many elements of a tensor its fingerprint covers, spread evenly."""
_OUTPUT_ROWS, _OUTPUT_TENSORS = 64, 4
"""How much of each model's output is noted."""
_HALF = {torch.float16: "float16", torch.bfloat16: "bfloat16"}
_STATISTICS = ("running_mean", "running_var")


class ModelWatch:
    """Reports each outermost module with weights that this thread calls between `resume` and `pause`."""

    def __init__(
        self, report: Callable[[Model], None], report_output: Callable[[int, list[Keys]], None] | None
    ) -> None:
        self.models: list[Model] = []
        self._report, self._report_output = report, report_output
        self._events_left = _MOST_EVENTS
        self._places: dict[int, int] = {}
        """The place in `models` of each module's id."""
        self._is_first_batch = True
        self._output_rows: dict[int, int] = {}
        """How many rows of its output have been noted, for each model that has given any."""
        self._running: tuple[FrameType, torch.nn.Module, bool] | None = None
        """The outermost call that has not returned: its frame, its module, and whether gradients were on."""
        self._output: list[torch.Tensor] = []
        """What that call has last returned from any depth, since a wrapper may return only a loss."""
        self._autocast = ""

    def end_batch(self) -> None:
        """Once models have been found, look for no others, and go on only to note more of their outputs."""
        if self.models:
            self._is_first_batch = False
            if all(rows >= _OUTPUT_ROWS for rows in self._output_rows.values()):
                self.close()

    def resume(self) -> None:
        if self._events_left > 0 and sys.getprofile() is None:  # The script's own profiler goes first.
            sys.setprofile(self._on_event)

    def pause(self) -> None:
        if sys.getprofile() == self._on_event:
            sys.setprofile(None)

    def close(self) -> None:
        self._events_left, self._running, self._output = 0, None, []
        self.pause()

    def _on_event(self, frame: FrameType, event: str, returned: Any) -> None:
        self._events_left -= 1
        try:
            if self._events_left < 0:
                self._finish_call()
                self.close()
            elif event == "call" and frame.f_code.co_name in _CALLS:
                self._on_call(frame)
            elif event == "return" and self._running and frame.f_code.co_name in _CALLS:
                if self._report_output:
                    self._output = _tensors_with_rows(returned) or self._output
                if self._running[0] is frame:
                    self._finish_call()
        except Exception:  # It would be raised in the script.
            self.close()

    def _on_call(self, frame: FrameType) -> None:
        if not self._running:
            module = frame.f_locals.get("self")
            if not issubclass(type(module), torch.nn.Module) or _is_traced():
                return
            self._running, self._autocast = (frame, module, torch.is_grad_enabled()), ""  # type: ignore[assignment]
        if torch.is_autocast_enabled(device := backend_in_use().device):
            self._autocast = _HALF.get(torch.get_autocast_dtype(device), "")

    def _finish_call(self) -> None:
        """Read the weights after the call, since DistributedDataParallel broadcasts buffers as it begins."""
        if not self._running:
            return
        (_, module, with_gradients), self._running = self._running, None
        output, self._output = self._output, []
        if self._is_first_batch and id(module) not in self._places:
            self._add_model(module, with_gradients)
        place = self._places.get(id(module))
        if place is None or not (self._report_output and output):
            return
        if (rows := self._output_rows.get(place, 0)) < _OUTPUT_ROWS:
            self._output_rows[place] = rows + len(output[0])
            self._report_output(place, [row_keys(one[:_OUTPUT_ROWS]) for one in output])

    def _add_model(self, module: torch.nn.Module, with_gradients: bool) -> None:
        if not (parameters := list(module.parameters())):
            return
        self._places[id(module)] = len(self.models)
        owners = (one for one in module.modules() if next(one.parameters(recurse=False), None) is not None)
        model = Model(
            type(module).__name__,
            weights=_fingerprints(module),
            training=any(one.training for one in owners),
            with_gradients=with_gradients,
            half=self._autocast or next((_HALF[one.dtype] for one in parameters if one.dtype in _HALF), ""),
            on_accelerator=not backend_in_use().on_host,
            layer_in_training_mode=next(filter(None, map(_name_if_training, module.modules())), ""),
        )
        self.models.append(model)
        self._report(model)


def _tensors_with_rows(returned: Any) -> list[torch.Tensor]:
    parts = returned.values() if isinstance(returned, Mapping) else returned
    parts = parts if isinstance(returned, Mapping | tuple | list) else [returned]
    return [one for one in parts if type(one) is torch.Tensor and one.ndim and one.numel()][:_OUTPUT_TENSORS]


def _name_if_training(layer: torch.nn.Module) -> str:
    """Return the class of a layer whose output is now random, or depends on the other rows of the batch."""
    name = type(layer).__name__
    is_affected = "BatchNorm" in name or ("Dropout" in name and bool(vars(layer).get("p")))
    return name if layer.training and is_affected and "Frozen" not in name else ""


def _is_traced() -> bool:
    """Tell whether operations are being recorded now, so that ours would end up in the script's graph."""
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or dispatch_mode_depth()
        or backend_in_use().is_capturing()
    )


def _fingerprints(model: torch.nn.Module) -> dict[str, Fingerprint] | None:
    """Return None if this rank holds only a shard of the weights, or they cannot be read."""
    if any(type(one).__name__ == "FullyShardedDataParallel" for one in model.modules()):
        return None
    weights = dict(_weights(model))
    if all(type(one) in (torch.Tensor, torch.nn.Parameter) and one.numel() for one in weights.values()):
        with suppress(RuntimeError, TypeError):
            return {name: _fingerprint(one) for name, one in weights.items()}
    return None


def _weights(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the parameters, and the statistics that normalise. Other buffers may be caches or counters."""
    yield from model.named_parameters()
    for prefix, module in model.named_modules():
        if not module.training:  # Otherwise it normalises by the batch.
            buffers = module.named_buffers(prefix, recurse=False)
            yield from ((name, one) for name, one in buffers if name.endswith(_STATISTICS))


def _fingerprint(tensor: torch.Tensor) -> Fingerprint:
    step = (tensor.numel() // _SAMPLED) | 1  # An odd step does not stay in one column.
    sample = tensor.detach().flatten()[::step].to("cpu", torch.float64).nan_to_num(0, 1e30, -1e30).numpy()
    factors = np.cos(np.arange(len(sample)) ** 2)
    return Fingerprint(float((sample * factors).sum()), float(np.sqrt((sample**2).sum())))
