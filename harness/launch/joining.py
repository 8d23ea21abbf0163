"""Makes a freshly forked process a rank: picks its device and backend, and joins the process group."""

import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

from . import linux, rehearsal
from .messages import Start
from .rank import Rank, StatusBuffer
from .waits import mark_collective_waits

# The supervisor holds the real deadline; torch's own must never come first.
_NEVER = timedelta(days=1)
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_INHERITED = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_NCCL_DEFAULTS = {
    # A watchdog's request for a dump has no prefix in the store, so every later group would obey it too.
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
    # Before torch 2.7.1, `device_id` switches on non-blocking NCCL, which can hang.
    "TORCH_NCCL_USE_COMM_NONBLOCKING": "0",
}


def join(index: int, start: Start, scratch: str, status: StatusBuffer) -> Rank:
    local_rank = index - start.ranks.start
    torch.set_num_threads(start.threads)
    time.sleep(rehearsal.start_seconds())
    if start.hide_gpus:
        os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
    device = torch.device("cpu")
    if start.device == "cuda":
        torch.cuda.init()
        device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    for name in _INHERITED:
        os.environ.pop(name, None)
    if not start.distributed:
        return Rank(index, start.world_size, device, None, None, status)

    # ignite reads these to find its local rank, and SLURM's before any other.
    os.environ.update(
        RANK=str(index),
        WORLD_SIZE=str(start.world_size),
        LOCAL_RANK=str(local_rank),
        SLURM_LOCALID=str(local_rank),
        LOCAL_WORLD_SIZE=str(len(start.ranks)),
    )
    os.environ.update(_NCCL_DEFAULTS | os.environ)
    store = _store(start, scratch)
    backend = "nccl" if device.type == "cuda" and _one_gpu_each(store, start) else "gloo"
    if backend == "gloo" and start.world_size > 1:
        linux.never_preempt()
    dist.init_process_group(
        backend,
        store=store,
        rank=index,
        world_size=start.world_size,
        timeout=_NEVER,
        device_id=device if backend == "nccl" else None,
    )
    side_group = None
    if start.world_size > 1:
        side_group = dist.new_group(backend="gloo", timeout=_NEVER)
        mark_collective_waits()
    if backend == "nccl":
        # NCCL connects in its first collective, where a fault would be charged to the code under test.
        dist.all_reduce(torch.ones(1, device=device))
        torch.cuda.synchronize(device)
    return Rank(index, start.world_size, device, backend, side_group, status)


def _store(start: Start, scratch: str) -> dist.Store:
    if start.rendezvous is None:
        os.environ.update(GLOO_SOCKET_IFNAME=_LOOPBACK, NCCL_SOCKET_IFNAME=_LOOPBACK)
        return dist.FileStore(f"{scratch}/store", start.world_size)
    host, port, prefix = start.rendezvous
    return dist.PrefixStore(prefix, dist.TCPStore(host, port, timeout=_NEVER))


def _one_gpu_each(store: dist.Store, start: Start) -> bool:
    """Tell whether every rank on every node has a GPU to itself, as NCCL requires."""
    fits = dist.is_nccl_available() and len(start.ranks) <= torch.cuda.device_count()
    store.set(f"fits/{start.node}", str(fits))
    return all(store.get(f"fits/{node}") == b"True" for node in range(len(start.ranks_by_node)))
