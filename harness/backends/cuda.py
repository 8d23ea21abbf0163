"""The back end for GPUs. Ranks that have a card each join over NCCL, and ranks that share one over gloo."""

from __future__ import annotations

import os
import re
import subprocess
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from traceback import FrameSummary
from typing import TYPE_CHECKING, Any

from ..errors import UsageError
from . import nvml
from .backend import Backend, Hardware, Meeting, Peers, TimingEvent

if TYPE_CHECKING:
    import torch

    from ..modes.syncs import SyncLog

_ADVICE = "Install a build of torch that suits the card and its driver, or pass --device cpu."
_AMD_DEVICE = Path("/dev/kfd")
_WAITING_FILES = ("torch/cuda/__init__.py", "torch/cuda/streams.py", "torch/accelerator/__init__.py")
_SYNC_WARNING = "called a synchronizing CUDA operation"


class Cuda(Backend):
    device = profiler_device = "cuda"
    hardware = "GPU"
    requirement = "needs a GPU"
    advice = "That must be an NVIDIA card, and torch must be built for CUDA."
    on_host = False
    starts_slowly = True
    deadlock_seconds = 10.0  # A healthy collective sleeps for a while as NCCL sets itself up.
    uses_nccl = True
    pins_memory = True

    def is_present(self) -> bool:
        import torch

        return torch.cuda.is_available() or bool(_nvidia_card() or _amd_card())

    def describe(self) -> Hardware:
        import torch

        if not torch.cuda.is_available():
            built = "ROCm" if torch.version.hip else torch.version.cuda and "CUDA"
            cause = (
                f"it was built for {built}, but finds no working driver or card"
                if built
                else "it is a CPU build"
            )
            seen = _nvidia_card() or _amd_card() or "the device is cuda"
            raise UsageError(f"{seen}, but torch {torch.__version__} cannot use a GPU: {cause}. {_ADVICE}")
        try:
            # A card that is too old or too new for this build is listed, and fails at its first kernel.
            torch.ones(2, device="cuda").sum().item()
            gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            raise UsageError(f"torch {torch.__version__} cannot run on the GPU: {cause}. {_ADVICE}") from None
        versions = {"hip" if torch.version.hip else "cuda": str(torch.version.hip or torch.version.cuda)}
        if torch.distributed.is_nccl_available():
            versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
        return Hardware(gpus, versions)

    def shareable_bytes(self) -> int:
        import torch

        exclusive = any(map(nvml.is_exclusive, range(torch.cuda.device_count())))
        return 0 if exclusive else torch.cuda.mem_get_info(0)[0]

    def import_environment(self) -> dict[str, str]:
        # Libraries ask torch.cuda.is_available() as they load; this answers them without initialising CUDA.
        return {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}

    def hiding_environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}

    def claim(self, local_rank: int) -> torch.device:
        import torch

        torch.cuda.init()
        device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        return device

    def join(self, device: torch.device, meeting: Meeting) -> Peers:
        import torch
        import torch.distributed as dist

        from .process_group import TorchPeers, open_store

        # NCCL requires that every rank on every node has a card to itself.
        store = open_store(meeting)
        fits = dist.is_nccl_available() and len(meeting.local_ranks) <= torch.cuda.device_count()
        store.set(f"fits/{meeting.node}", str(fits))
        if not all(store.get(f"fits/{node}") == b"True" for node in range(len(meeting.ranks_by_node))):
            return TorchPeers(meeting, store, "gloo")
        peers = TorchPeers(meeting, store, "nccl", device)
        # NCCL connects in its first collective, where a fault would be charged to the code under test.
        dist.all_reduce(torch.ones(1, device=device))
        torch.cuda.synchronize(device)
        return peers

    def locate(self, device: torch.device) -> torch.device | None:
        import torch

        if not torch.cuda.is_available():
            return None
        return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device

    def is_initialized(self) -> bool:
        import torch

        return bool(torch.cuda.is_initialized())

    def card_name(self, device: torch.device) -> str:
        import torch

        return torch.cuda.get_device_name(device)

    def ddp_device_ids(self, device: torch.device) -> list[torch.device]:
        return [device]

    def autocast_dtype(self) -> torch.dtype:
        import torch

        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16

    def generator_state(self) -> bytes:
        import torch

        on_device = b"" if self.is_capturing() else torch.cuda.get_rng_state().numpy().tobytes()
        return super().generator_state() + on_device

    def save_generator(self, device: torch.device) -> Callable[[], None]:
        import torch

        restore_host, state = super().save_generator(device), torch.cuda.get_rng_state(device)

        def restore() -> None:
            restore_host()
            torch.cuda.set_rng_state(state, device)

        return restore

    @contextmanager
    def limited_memory(self, device: torch.device, more_bytes: int) -> Iterator[None]:
        import torch

        # The allocator applies its fraction of the whole card to what it has reserved, in use or not.
        before = torch.cuda.get_per_process_memory_fraction(device)
        wanted = (torch.cuda.memory_reserved(device) + more_bytes) / torch.cuda.mem_get_info(device)[1]
        torch.cuda.set_per_process_memory_fraction(min(before, wanted), device)
        try:
            with super().limited_memory(device, more_bytes):
                yield
        finally:
            torch.cuda.set_per_process_memory_fraction(before, device)

    def synchronize(self, device: torch.device) -> None:
        import torch

        torch.cuda.synchronize(device)

    def synchronize_stream(self) -> None:
        import torch

        torch.cuda.current_stream().synchronize()

    def is_capturing(self) -> bool:
        import torch

        return torch.cuda.is_current_stream_capturing()

    def waits_for_device(self, frames: list[FrameSummary]) -> bool:
        return any(one.name == "synchronize" and one.filename.endswith(_WAITING_FILES) for one in frames[-1:])

    def timing_events(self) -> Callable[[], TimingEvent]:
        import torch

        return lambda: torch.cuda.Event(enable_timing=True)

    def cache_bytes(self, device: torch.device) -> int:
        import torch

        return int(torch.cuda.get_device_properties(device).L2_cache_size)

    def peak_bytes(self, device: torch.device, work: Callable[[], object]) -> int:
        import torch

        torch.cuda.reset_peak_memory_stats(device)
        held = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - held

    @contextmanager
    def log_syncs(self) -> Iterator[SyncLog]:
        """Log what CUDA's sync debug mode reports, and the explicit waits that it leaves out."""
        from unittest.mock import patch

        import torch

        def show(message: Warning | str, *_: Any, **__: Any) -> None:
            if _SYNC_WARNING in str(message):
                log.log_wait("synchronize")

        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="always"))
            stack.enter_context(patch.object(warnings, "showwarning", show))
            stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
            torch.cuda.set_sync_debug_mode("warn")
            log = stack.enter_context(super().log_syncs())
            for owner in (torch.cuda, torch.accelerator, torch.cuda.Event):
                stack.enter_context(patch.object(owner, "synchronize", log.wrap_wait(owner.synchronize)))
            yield log

    def read_card(self, device: torch.device, *, at_rest: bool = False) -> nvml.Reading:
        import torch

        return nvml.read(device.index, torch.cuda.device_count(), at_rest=at_rest)


def _nvidia_card() -> str | None:
    if _hidden("CUDA_VISIBLE_DEVICES"):
        return None
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    first = re.search(r"^GPU \d+: (.+?)(?: \(UUID.*)?$", listing, re.MULTILINE)
    return f"nvidia-smi lists {first[1]}" if first else None


def _amd_card() -> str | None:
    hidden = any(map(_hidden, ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")))
    return f"{_AMD_DEVICE} shows an AMD GPU" if _AMD_DEVICE.exists() and not hidden else None


def _hidden(variable: str) -> bool:
    return os.environ.get(variable, "0").strip() in ("", "-1")
