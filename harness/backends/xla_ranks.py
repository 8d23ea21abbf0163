"""Gives a rank its XLA device, and connects it to the other ranks.

XLA's own collectives do not work on a CPU. There each rank has a runtime of its own with one device, and
collectives take XLA tensors through the host and over gloo. Reproducers embed these functions, so they use
torch and torch_xla alone. Only ranks import this module.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_xla._internal import pjrt, tpu

from ..errors import Unsupported, UsageError

T = TypeVar("T")

COLLECTIVES = """
    allreduce_ allreduce_coalesced_ reduce_ broadcast_ allgather_ _allgather_base_ allgather_coalesced_
    allgather_into_tensor_coalesced_ gather_ scatter_ reduce_scatter_ _reduce_scatter_base_
    reduce_scatter_tensor_coalesced_ alltoall_ alltoall_base_ recv_ recv_any_source_
"""
"""The operators behind torch.distributed that write their result into their first argument."""
FUNCTIONAL_COLLECTIVES = "all_reduce broadcast all_gather_into_tensor reduce_scatter_tensor all_to_all_single"
KERNELS: list[Any] = []
"""torch removes the kernels of a library to which nothing refers."""


def xla_platform() -> str:
    """Return "TPU" or "CPU". Only a TPU on this machine's bus gives the first.

    For a TPU, torch_xla asks the cloud's metadata server about the machine. No other machine may do that.
    """
    has_tpu = tpu.num_available_chips() > 0
    wanted = os.environ.get("PJRT_DEVICE") or ("TPU" if has_tpu else "CPU")
    if wanted == "CPU" or (wanted == "TPU" and has_tpu):
        return wanted
    cause = "this machine has no TPU" if wanted == "TPU" else "metricbench runs XLA on a CPU or a TPU only"
    raise UsageError(f"PJRT_DEVICE is {wanted}, but {cause}. Unset it, or set it to CPU.")


def start_xla(local_rank: int, local_ranks: int) -> str:
    """Start this process's runtime with one device. Return the back end that torch.distributed needs."""
    platform = xla_platform()
    os.environ.update(PJRT_DEVICE=platform, CPU_NUM_DEVICES="1", PJRT_NPROC=str(torch.get_num_threads()))
    # A forked rank has lost the variables that torch_xla set as it was imported.
    torch_xla._setup_default_env()
    torch_xla._setup_xla_flags()
    torch_xla._setup_tpu_vm_library_path()
    if platform == "CPU" or local_ranks == 1:
        pjrt.initialize_singleprocess()
    elif local_ranks == tpu.num_available_chips():
        pjrt.initialize_multiprocess(local_rank, local_ranks)
    else:
        raise UsageError(
            f"{local_ranks} ranks cannot run on this TPU. It takes either one rank, or one for each of its "
            f"{tpu.num_available_chips()} chips. Pass --world-size 1 or --world-size all."
        )
    if platform == "CPU":
        return "gloo"
    __import__("torch_xla.distributed.xla_backend")  # It registers the back end.
    return "xla"


def route_over_gloo() -> None:
    """Make the collectives of torch.distributed and of torch_xla carry XLA tensors over the gloo group."""
    # Under this key a kernel sees every XLA tensor and no other, and what it writes reaches their views.
    key = "Functionalize"
    in_place, functional = (torch.library.Library(name, "IMPL") for name in ("c10d", "_c10d_functional"))
    KERNELS.extend([in_place, functional])
    for name in COLLECTIVES.split():
        in_place.impl(name, partial(write_through_host, getattr(torch.ops.c10d, name).default), key)
    in_place.impl("send", lambda *args: torch.ops.c10d.send.default(*on_host(args)), key)
    for name in FUNCTIONAL_COLLECTIVES.split():
        functional.impl(name, partial(return_through_host, getattr(torch.ops._c10d_functional, name)), key)

    # torch_xla's broadcast, rendezvous and mesh_reduce are built on these.
    torch_xla.runtime._WORLD_SIZE, torch_xla.runtime._ORDINAL = dist.get_world_size(), dist.get_rank()
    xm.all_reduce, xm.all_gather = xm_all_reduce, xm_all_gather
    for name in ("all_to_all", "collective_permute", "reduce_scatter", "send", "recv"):
        setattr(xm, name, partial(needs_tpu, f"xm.{name}"))


def on_host(tree: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x.detach().cpu(), tree)


def write_through_host(collective: Callable[..., Any], outputs: Any, *others: Any) -> Any:
    """Run a collective on copies, and wait for it. XLA would otherwise read the outputs before they exist."""
    if any(isinstance(one, Tensor) for one in tree_leaves(others)):  # Then the outputs are not read.
        copies = tree_map_only(Tensor, lambda x: torch.empty(x.shape, dtype=x.dtype, device="cpu"), outputs)
    else:
        copies = on_host(outputs)
    result = collective(copies, *on_host(others))
    dist.Work.unbox(result[-1] if isinstance(result, tuple) else result).wait()
    with torch.no_grad():
        for output, copy in zip(tree_leaves(outputs), tree_leaves(copies), strict=True):
            output.copy_(copy)
    return result


def return_through_host(collective: Callable[..., Tensor], tensor: Tensor, *others: Any) -> Tensor:
    result: Tensor = torch.ops._c10d_functional.wait_tensor(collective(on_host(tensor), *others))
    return result.to(tensor.device)


def xm_all_reduce(
    reduce_type: str, inputs: Any, scale: float = 1.0, groups: Any = None, pin_layout: bool = True
) -> Any:
    """As in torch_xla, a list of tensors is reduced in place, and a single tensor into a new one."""
    if groups:
        needs_tpu("xm.all_reduce with groups=")
    names = {"mul": "PRODUCT", "and": "BAND", "or": "BOR"}
    tensors = [inputs.clone()] if isinstance(inputs, Tensor) else inputs
    for tensor in tensors:
        dist.all_reduce(tensor, getattr(dist.ReduceOp, names.get(reduce_type, reduce_type.upper())))
        if scale != 1:
            tensor.mul_(scale)
    return tensors[0] if isinstance(inputs, Tensor) else inputs


def xm_all_gather(
    value: Any, dim: int = 0, groups: Any = None, output: Any = None, *_: Any, **__: Any
) -> Tensor:
    if groups or not isinstance(value, Tensor):
        needs_tpu("xm.all_gather with groups= or with a list of tensors")
    parts = [torch.empty_like(value) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, value)
    return torch.cat(parts, dim, out=output)


def needs_tpu(call: str, *_: Any, **__: Any) -> NoReturn:
    raise Unsupported(f"calls {call}, which needs a TPU")


def in_steps(items: Iterable[T]) -> Iterator[T]:
    """Run the recorded operations after each item, as torch_xla's data loader does."""
    for item in items:
        yield item
        torch_xla.sync()


def join(rank: int, world_size: int, kind: str, folder: str | None) -> torch.device:
    """Set up a rank of a reproducer."""
    torch.set_num_threads(1)
    backend = start_xla(rank, world_size if folder else 1)
    if folder:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world_size))
        os.environ.update(GLOO_SOCKET_IFNAME="lo")
        dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=world_size)
        if backend == "gloo":
            route_over_gloo()
    return torch.device(kind, 0)
