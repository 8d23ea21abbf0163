"""The custom operator `metricbench::update`, as which a module's update appears in a compiled graph."""

from inspect import signature
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ..placements.base import Accumulator

_ACCUMULATORS: WeakValueDictionary[int, Accumulator] = WeakValueDictionary()
_NUMBERS = count()
# torch 2.6 cannot infer this from `list[Tensor]`.
_SCHEMA = "(Tensor(a0!)[] blocks, Tensor[] inputs, Tensor handle) -> ()"
# A CUDA graph's replay runs no Python. Inductor must leave the operator out of any graph that it captures.
# A torch without this tag captures no graph that has an input on the host, as `handle` is.
_CAN_TAG = hasattr(torch.Tag, "cudagraph_unsafe") and "tags" in signature(torch.library.custom_op).parameters
_TAGS: dict[str, Any] = {"tags": [torch.Tag.cudagraph_unsafe]} if _CAN_TAG else {}


def handle_for(accumulator: Accumulator) -> Tensor:
    """Return a tensor that names the accumulator. With a plain number, each module would be compiled anew."""
    _ACCUMULATORS[number := next(_NUMBERS)] = accumulator
    with torch.inference_mode(False):
        return torch.tensor(number, device="cpu")


def blocks_of(accumulator: Accumulator) -> list[Tensor]:
    """Return flat views of the states. torch.compile would take a lone float64 for a Python number."""
    with torch.inference_mode(False):
        return [block.data.view(-1).detach() for block in accumulator.state.storage.blocks]


@torch.library.custom_op("metricbench::update", mutates_args=("blocks",), schema=_SCHEMA, **_TAGS)
def update(blocks: list[Tensor], inputs: list[Tensor], handle: Tensor) -> None:
    """Add a batch to the states in `blocks`, which are the accumulator's own or a compiler's copies."""
    accumulator = _ACCUMULATORS[int(handle)]
    pairs = zip((block.data for block in accumulator.state.storage.blocks), blocks, strict=True)
    copied = [
        (held.view(-1), given, held.flatten().clone())
        for held, given in pairs
        if held.data_ptr() != given.data_ptr()
    ]
    try:
        for held, given, _ in copied:
            held.copy_(given)
        accumulator.update(*inputs)
    finally:
        for held, given, before in copied:
            given.copy_(held)
            held.copy_(before)
