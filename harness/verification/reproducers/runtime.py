"""The functions that reproducers call. They embed these, so they use torch and NumPy alone."""

import faulthandler
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessContext, ProcessExitedException
from torch.utils._pytree import tree_map_only

from ...judge.expectation import Expectation
from ...judge.values import map_entries, value_of, without
from ..input_modes import NotApplicable

Play = Callable[[int, torch.device], Iterable[str | None]]
NOT_JUDGED = "not judged"


def run(
    play: Play,
    world_size: int,
    device: str,
    seconds: float,
    joined: bool = True,
    hash_seeds: Iterable[str] = (),
) -> None:
    """Play on forked ranks, which start at once. If they pass, play on new interpreters with `hash_seeds`."""
    seconds = float(sys.argv[1]) if sys.argv[1:] else seconds
    judged = run_ranks(play, [None] * world_size, device, seconds, joined)
    if hash_seeds:
        print("Again, in ranks that hash strings differently, as a real job's do:", flush=True)
        judged &= run_ranks(play, list(hash_seeds), device, seconds, joined)
    if not judged:
        print(f"{NOT_JUDGED}: no fault was seen, but a value could be shown neither right nor wrong")
        sys.exit(3)
    print("passed")


def run_ranks(play: Play, hash_seeds: list[str | None], device: str, seconds: float, joined: bool) -> bool:
    """Start a rank for each seed, and exit if one fails. Tell whether every value was judged."""
    context: Any = multiprocessing.get_context("spawn" if any(hash_seeds) else "fork")
    meeting, unjudged, ranks = context.Barrier(len(hash_seeds)), context.Event(), []
    with tempfile.TemporaryDirectory() as folder:
        for rank, seed in enumerate(hash_seeds):
            if seed:
                os.environ["PYTHONHASHSEED"] = seed
            arguments = play, rank, meeting, unjudged, device, folder if joined else None, seconds
            ranks.append(context.Process(target=play_rank, args=arguments))
            ranks[-1].start()
        try:
            running = ProcessContext(ranks, [""] * len(ranks))
            while not running.join():
                pass
        except ProcessExitedException as error:
            sys.exit(f"FAILED: {error}")
    return not unjudged.is_set()


def play_rank(
    play: Play, rank: int, meeting: Any, unjudged: Any, device: str, folder: str | None, seconds: float
) -> None:
    """Ranks meet at each `yield` of `play`, which gives a fault, "" for none, or None for no check."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(seconds, 120), exit=True)
    failed = False
    try:
        for fault in play(rank, join(rank, meeting.parties, device, folder)):
            if fault is not None:
                print(f"rank {rank}: {fault or 'as expected'}\n", end="", flush=True)
            if fault and fault.startswith(NOT_JUDGED):
                unjudged.set()
            elif fault:
                failed = True
            faulthandler.dump_traceback_later(2 * seconds, exit=True)
            meeting.wait()
            faulthandler.dump_traceback_later(seconds, exit=True)
    except NotApplicable as reason:
        print(f"rank {rank}: nothing more to check, since {reason}", flush=True)
    except BaseException:
        traceback.print_exc()
        failed = True
    os._exit(failed)


def join(rank: int, world_size: int, kind: str, folder: str | None) -> torch.device:
    torch.set_num_threads(1)
    device = torch.device(kind)
    if kind == "cuda":
        device = torch.device(kind, rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    if folder:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world_size))
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        backend = "nccl" if kind == "cuda" and world_size <= torch.cuda.device_count() else "gloo"
        dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=world_size)
    return device


def place(group: Any = None) -> tuple[int, int]:
    """Return this process's rank in the group, and the group's size."""
    return (dist.get_rank(group), dist.get_world_size(group)) if dist.is_initialized() else (0, 1)


def in_steps(items: Iterable[int]) -> Iterable[int]:
    """Return the items of a loop unchanged. Only a lazy device must be told when a step ends."""
    return items


def own_group(*groups: list[int]) -> Any:
    """Create all the groups, as every rank must, and return the one that this rank is in."""
    made = [(ranks, dist.new_group(ranks)) for ranks in groups]
    return next((group for ranks, group in made if dist.get_rank() in ranks), None)


def runs(copies: list[int], *inputs: torch.Tensor) -> list[torch.Tensor]:
    """Repeat each row as often as `copies` says."""
    return [x.repeat_interleave(torch.tensor(copies, device=x.device), dim=0) for x in inputs]


def stored_batch(index: int, device: torch.device) -> Any:
    """Load a batch from the file beside this script."""
    batch = torch.load(__file__.removesuffix(".py") + ".pt", weights_only=False)[index]
    return tree_map_only(torch.Tensor, lambda x: x.to(device), batch)


def filled(shape: tuple[int, ...], fill: float, others: dict[int, float], dtype: torch.dtype) -> torch.Tensor:
    """Return a tensor that is `fill` everywhere but at the flat indices in `others`."""
    x = torch.full(shape, fill, dtype=dtype)
    x.view(-1)[list(others)] = torch.tensor(list(others.values()), dtype=dtype)
    return x


def mismatch(result: Any, expectation: Expectation) -> str:
    """Say what is wrong with a result, by the very comparison that found the fault."""
    comparison = expectation.compare(result)
    if comparison.passed:
        return ""
    if comparison.undecided:
        return f"{NOT_JUDGED}: {comparison.reason}"
    got, expected = (shown(value_of(one)) for one in (result, expectation.value))
    return f"got {got}, expected {expected} ({comparison.reason})"


def with_value(rule: Expectation, result: Any) -> Expectation:
    return replace(rule, value=without(value_of(result), rule.left_out))


def shown(value: Any) -> Any:
    return map_entries(lambda _, one: one.tolist() if one.size <= 20 else f"an array of {one.shape}", value)
