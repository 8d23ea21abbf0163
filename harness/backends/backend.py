"""The interface of a back end. Its defaults suit a device whose operations have finished when they return."""

from __future__ import annotations

import resource
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from traceback import FrameSummary
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar

import psutil

from ..errors import UsageError
from . import waits

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup

    from ..modes.syncs import SyncLog
    from .nvml import Reading

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def require(module: str, flag: str, install: str) -> ModuleType:
    """Import what the back end of `flag` needs. If that fails, say in a `UsageError` how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"{flag} needs {module}, which cannot be imported ({cause}). To install it, {install}"
        ) from None


class OverMemoryLimit(Exception):
    """Code within `Backend.limited_memory` has asked for more than the limit."""


@dataclass(frozen=True)
class Hardware:
    """What a back end adds to the description of a machine."""

    gpus: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Meeting:
    """Tells a rank who the others are, and where to find them."""

    rank: int
    ranks_by_node: tuple[range, ...]
    node: int
    folder: str
    """An empty folder that the ranks of one node share."""
    rendezvous: tuple[str, int, str] | None
    """The host, port and key prefix of a store that all nodes reach; None on one node."""
    interface: str | None
    """The network interface that leads to the other nodes."""

    @property
    def local_ranks(self) -> range:
        return self.ranks_by_node[self.node]

    @property
    def world_size(self) -> int:
        return self.ranks_by_node[-1].stop


class Unfinished(NamedTuple):
    """A collective that a rank has queued, and that has not finished."""

    name: str
    signature: str
    """Its group, operation, sizes and types, which are equal on ranks that agree."""
    members: int
    frames: list[FrameSummary]
    """The Python stack at which it was queued, outermost first."""


class GraphCounts(NamedTuple):
    """What a lazy device has done."""

    compilations: int
    executions: int
    host_copies: int


class Peers:
    """A rank's connection to the others, which tested code cannot disturb. This class is for a lone rank."""

    transport: str | None = None
    """The name of what carries the tested code's collectives. None if the rank has joined no group."""

    def barrier(self) -> None:
        pass

    def gather(self, item: Any) -> list[Any]:
        return [item]

    def broadcast(self, item: Any) -> Any:
        return item

    def new_group(self, ranks: Sequence[int]) -> ProcessGroup:
        raise RuntimeError("this rank has joined no process group, so it can have no subgroup")

    def destroy_group(self, group: ProcessGroup) -> None:
        pass

    def clear(self) -> None:
        """Get ready for other code, once the subgroups have been destroyed. All ranks call it together."""

    def unfinished(self) -> Iterator[Unfinished]:
        """Yield the unfinished collectives, oldest first. It is called from a second thread."""
        yield from ()


class TimingEvent(Protocol):
    """A mark in a device's queue, which notes the time when the device reaches it."""

    def record(self) -> None: ...

    def elapsed_time(self, end: Self, /) -> float:
        """Return the milliseconds from this mark to `end`. The device must have reached both."""


class Backend(ABC):
    """One kind of device, and the way in which ranks on it join. It has no state, and pickles."""

    device: str
    """The type of its torch devices, which is also its name in `--device` and in `devices=`."""
    framework = "torch"
    """Its name in `--backend`, in `ctx.backend` and in a stored run. Runs in which it differs never mix."""
    hardware: str
    """What messages call such a device."""
    requirement: str
    """Why an implementation that runs on this device alone is skipped on another."""
    advice: str
    """How to get such an implementation to run."""
    on_host = True
    """Whether tensors are in the host's memory, so that reading one never waits."""
    is_lazy = False
    """Whether operations are only recorded, and run as one graph when a step ends or a value is read."""
    starts_slowly = False
    """Whether a group takes seconds to start. Groups are then started ahead, and shared between cases."""
    deadlock_seconds = 1.5
    """How long all ranks of one machine must sleep in collectives for that to count as a hang."""
    spin_seconds = 10.0
    """After so long without progress, busy ranks are checked for collectives that cannot finish."""
    uses_nccl = False
    """Whether real jobs on this device use NCCL, so that its implementations must follow NCCL's rules."""
    tries_gpu_scenarios = True
    """Whether its runs have the scenarios about CUDA and NCCL, be that only as predictions and skips."""
    pins_memory = False
    """Whether a data loader should pin the batches that it makes for this device."""
    profiler_device: str | None = None
    """The `use_device` of torch's profiler."""

    # The machine

    def is_present(self) -> bool:
        """Tell whether the machine has such a device, whether or not torch can use it."""
        return True

    def describe(self) -> Hardware:
        """Try the devices and describe them. Raise `UsageError` if torch cannot run on them."""
        return Hardware()

    def shareable_bytes(self) -> int:
        """Return the memory of the first accelerator that several groups of ranks may share."""
        return 0

    def import_environment(self) -> dict[str, str]:
        """Return the environment variables under which libraries can be imported before a fork."""
        return {}

    def hiding_environment(self) -> dict[str, str]:
        """Return the environment variables that hide such devices from a process."""
        return {}

    # How ranks join

    @abstractmethod
    def claim(self, local_rank: int) -> torch.device:
        """Choose the device of a new rank, and make it the current one."""

    @abstractmethod
    def join(self, device: torch.device, meeting: Meeting) -> Peers:
        """Join the other ranks, as a real job on this device would."""

    def stay_alone(self) -> Peers:
        """Set a rank up as a program that runs in one process would be."""
        return Peers()

    def place(self, group: Any = None) -> tuple[int, int] | None:
        """Return this process's rank in a group and the group's size, or None if it has joined no job."""
        import torch.distributed as dist

        joined = dist.is_available() and dist.is_initialized()
        return (dist.get_rank(group), dist.get_world_size(group)) if joined else None

    def version_of(self, function: F) -> F:
        """Return what takes the place of a function that calls torch.distributed, as a reproducer's do.

        Reproducers embed the result, so it must be a plain function of the same name.
        """
        return function

    # Where tensors live

    def locate(self, device: torch.device) -> torch.device | None:
        """Return `device` as its tensors will name it, or None if torch sees no such device."""
        return device

    def is_initialized(self) -> bool:
        """Tell whether this process has set up such an accelerator. Asking does not set it up."""
        return False

    def card_name(self, device: torch.device) -> str:
        return ""

    def data_parallel(
        self, model: torch.nn.Module, optimiser: torch.optim.Optimizer, device: torch.device
    ) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
        """Return the model and the optimiser with which the ranks train together."""
        from torch.nn.parallel import DistributedDataParallel

        return DistributedDataParallel(model, self.ddp_device_ids(device)), optimiser

    def ddp_device_ids(self, device: torch.device) -> list[torch.device] | None:
        return None

    def autocast_dtype(self) -> torch.dtype:
        import torch

        return torch.bfloat16

    def generator_state(self) -> bytes:
        """Return the state of the random generators of the host and of the current device."""
        import torch

        return torch.get_rng_state().numpy().tobytes()

    def seed_device(self, seed: int) -> None:  # noqa: B027
        """Seed the device's random generator, if `torch.manual_seed` does not."""

    def save_generator(self, device: torch.device) -> Callable[[], None]:
        """Return a function that puts the random generators of the host and device back as they are now."""
        import torch

        state = torch.get_rng_state()
        return lambda: torch.set_rng_state(state)

    @contextmanager
    def limited_memory(self, device: torch.device, more_bytes: int) -> Iterator[None]:
        """Let the process allocate only so much more, on host and device each. Raise `OverMemoryLimit`."""
        import torch

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        wanted = psutil.Process().memory_info().data + more_bytes
        resource.setrlimit(resource.RLIMIT_DATA, (wanted if soft < 0 else min(soft, wanted), hard))
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
                raise OverMemoryLimit from None
            raise
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))

    # How to wait for the device

    def in_steps(self, items: Iterable[T]) -> Iterable[T]:
        """Return the items of a loop. A lazy device starts each turn's work when that turn ends."""
        return items

    def synchronize(self, device: torch.device) -> None:  # noqa: B027
        """Wait until the device has finished all its work."""

    def synchronize_stream(self) -> None:  # noqa: B027
        """Wait for the work in the current stream, and not for collectives or copies in other streams."""

    def is_capturing(self) -> bool:
        """Tell whether the current stream is being recorded as a graph, during which nothing may wait."""
        return False

    # Whether a rank is waiting. Frames are those of its main thread, outermost first.

    def collective_in(self, frames: list[FrameSummary]) -> str | None:
        """Name the collective that a rank with this stack is waiting in, if there is one."""
        return waits.collective(frames)

    def waits_for_device(self, frames: list[FrameSummary]) -> bool:
        return False

    def is_polling_thread(self, name: bytes) -> bool:
        """Tell whether the thread of this name uses a core even while its rank sleeps in a collective."""
        return b"gloo" in name

    # Timers and counters

    def timing_events(self) -> Callable[[], TimingEvent] | None:
        """Return a function that makes events, or None if the device has no clock of its own."""
        return None

    @abstractmethod
    def cache_bytes(self, device: torch.device) -> int:
        """Return the size of the last level of cache, which a case with `cold_cache` overwrites."""

    @abstractmethod
    def peak_bytes(self, device: torch.device, work: Callable[[], object]) -> int | None:
        """Return the most memory that the work adds, or None if unknown. On a CPU, torch's is left out."""

    def graph_counts(self) -> GraphCounts:
        """Read the counters of a lazy device, which has counted since the process began."""
        raise NotImplementedError

    def log_syncs(self) -> AbstractContextManager[SyncLog]:
        """Return a block that logs the host reads and the host synchronisations within it."""
        from ..modes.syncs import SyncLog

        return SyncLog()

    def watch_collectives(self, count: Callable[[str, int], None]) -> AbstractContextManager[None]:
        """Return a block that reports the kind and bytes of each collective that torch does not see."""
        return nullcontext()

    def read_card(self, device: torch.device, *, at_rest: bool = False) -> Reading | None:
        """Read the clocks and other users of an accelerator. `at_rest` says that our ranks are idle."""
        return None
