"""Makes a process a worker of a Horovod job. Reproducers embed these functions, so they use nothing of ours.

Horovod's own launcher is not used, since its rendezvous server listens on every interface.
"""

import os
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Any

import horovod.torch as hvd
import psutil
import torch
import torch.distributed as dist
from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

PROCESS_SETS: dict[tuple[int, ...], Any] = {}
"""Those that have been added, by their ranks. Horovod refuses a second set of the same ranks."""


class KeysOnlyHandler(RendezvousHandler):  # type: ignore[misc]
    def do_HEAD(self) -> None:
        """Horovod's handler inherits this from a file server, and would describe the user's files."""
        self.send_error(405)


def start_worker(
    rank: int = 0,
    ranks_by_node: Sequence[range] = (range(1),),
    store: dist.Store | None = None,
    interface: str = "lo",
) -> None:
    """Call `hvd.init()`, listening on `interface` alone. Without a `store` to meet in, it is alone."""
    node = next(index for index, ranks in enumerate(ranks_by_node) if rank in ranks)
    local_rank = ranks_by_node[node].index(rank)
    nodes_with_local_rank = [index for index, ranks in enumerate(ranks_by_node) if local_rank < len(ranks)]
    settings = {
        "RANK": rank,
        "SIZE": ranks_by_node[-1].stop,
        "LOCAL_RANK": local_rank,
        "LOCAL_SIZE": len(ranks_by_node[node]),
        "CROSS_RANK": nodes_with_local_rank.index(node),
        "CROSS_SIZE": len(nodes_with_local_rank),
        "HOSTNAME": f"node{node}",
        "CONTROLLER": "gloo",
        "CPU_OPERATIONS": "gloo",
        "GLOO_IFACE": interface,
        "GLOO_TIMEOUT_SECONDS": 86_400,  # Whoever started the ranks holds the real deadline.
        "DYNAMIC_PROCESS_SETS": 1,
        "ELASTIC": 0,
    }
    os.environ.pop("HOROVOD_GLOO_RENDEZVOUS_ADDR", None)  # That of a job in which we were started.
    if store is not None:
        if rank == 0:
            store.set("horovod", serve_rendezvous(interface))
        address, port = store.get("horovod").decode().split()
        settings |= {"GLOO_RENDEZVOUS_ADDR": address, "GLOO_RENDEZVOUS_PORT": port}
    os.environ.update({f"HOROVOD_{name}": str(value) for name, value in settings.items()})
    hvd.init()


def serve_rendezvous(interface: str) -> str:
    """Start the server through which workers find each other. Return its address and port."""
    address = next(one.address for one in psutil.net_if_addrs()[interface] if one.family == socket.AF_INET)
    server = RendezvousHTTPServer((address, 0), KeysOnlyHandler, verbose=False)
    # It serves until the process ends, since each new process set meets there too.
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
    return f"{address} {server.server_port}"


def process_set(ranks: Sequence[int]) -> Any:
    """Return the process set of these ranks. All workers must ask for it together."""
    if tuple(ranks) not in PROCESS_SETS:
        PROCESS_SETS[tuple(ranks)] = hvd.add_process_set(list(ranks))
    return PROCESS_SETS[tuple(ranks)]


# Each of the following takes the place of the function of the same name that calls torch.distributed.


def join(rank: int, world_size: int, kind: str, folder: str | None) -> torch.device:
    torch.set_num_threads(1)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # ignite would move the tensors of its collectives to a GPU.
    start_worker(rank, [range(world_size)], dist.FileStore(f"{folder}/store", world_size) if folder else None)
    return torch.device(kind)


def place(group: Any = None) -> tuple[int, int]:
    group = group or hvd.global_process_set
    return (group.rank(), group.size()) if group.included() else (-1, -1)


def own_group(*groups: list[int]) -> Any:
    """Create all the process sets, as every rank must, and return the one that this rank is in."""
    made = [process_set(ranks) for ranks in groups]
    return next((group for group in made if group.included()), None)


def unfinished_collective(device: torch.device, group: Any = None) -> str:
    """Run an all-reduce, which goes wrong if only some ranks have started an earlier collective.

    Horovod pairs collectives by name, and names one by how many the rank has started. Ranks that have worked
    in different process sets rightly differ in that number, so then the all-reduce gets a name of its own.
    """
    rank, size = place(group)
    probe = torch.tensor([rank + 1.0], device=device) / 1024
    name = "the next allreduce" if PROCESS_SETS else None
    total = hvd.allreduce(probe, name=name, op=hvd.Sum, process_set=group or hvd.global_process_set).item()
    right = size * (size + 1) / 2 / 1024
    return "" if total == right else f"the next allreduce gave {total:g} instead of {right:g}"


def sum_after_collectives(tensor: torch.Tensor) -> torch.Tensor:
    hvd.allgather(hvd.broadcast(tensor, 0))
    total: torch.Tensor = hvd.allreduce(tensor, op=hvd.Sum)
    return total


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    one.__name__: one for one in (join, place, own_group, unfinished_collective, sum_after_collectives)
}
