"""In `rank-zero` the first rank alone gathers and computes, then broadcasts its value or its exception."""

import io
import pickle
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..merged import MergedState
from ..storage import Storage
from .communicator import Communicator
from .gathering import gather_state


def rank_zero(storage: Storage, comm: Communicator, finish: Callable[[MergedState], Any]) -> Any:
    gathered = gather_state(storage, comm, comm.gather)
    if comm.rank != 0:
        value, error = _Receiver(io.BytesIO(comm.broadcast(b"")), storage).load()
        if error is not None:
            raise error
        return value
    try:
        value = finish(gathered.merge())
        message = _encode(value, None)
    except BaseException as failure:
        comm.broadcast(_encode(None, _portable(failure)))
        raise
    comm.broadcast(message)
    return value


class _Sender(pickle.Pickler):
    """Pickle would put a GPU tensor on the sender's GPU in every process, so tensors go as host bytes."""

    def persistent_id(self, obj: object) -> object:
        if not isinstance(obj, Tensor):
            return None
        flat = obj.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).view(-1)
        return flat.view(torch.uint8).numpy(), obj.dtype, tuple(obj.shape), obj.device.type


class _Receiver(pickle.Unpickler):
    def __init__(self, message: io.BytesIO, storage: Storage) -> None:
        super().__init__(message)
        devices = [block.data.device for block in storage.blocks]
        devices += [ragged.device for ragged in storage.ragged.values()]
        self._devices = {device.type: device for device in devices}

    def persistent_load(self, pid: Any) -> Tensor:
        data, dtype, shape, kind = pid
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
        tensor.view(-1).view(torch.uint8).numpy()[:] = data
        return tensor.to(self._devices.get(kind, kind))


def _encode(value: object, error: BaseException | None) -> bytes:
    message = io.BytesIO()
    _Sender(message, pickle.HIGHEST_PROTOCOL).dump((value, error))
    return message.getvalue()


def _portable(error: BaseException) -> BaseException:
    """Return the exception if it survives pickling, which many do not, or else one with its text."""
    try:
        if str(pickle.loads(pickle.dumps(error))) == str(error):
            return error
    except Exception:
        pass
    return RuntimeError(f"compute() failed on rank 0 with {type(error).__name__}: {error}")
