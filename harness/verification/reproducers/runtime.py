"""The functions that reproducers call. They embed these, so they use torch alone."""

import faulthandler
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessContext, ProcessExitedException
from torch.utils._pytree import tree_map_only

from ..input_modes import NotApplicable

Play = Callable[[int, torch.device], Iterable[str | None]]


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
    run_ranks(play, [None] * world_size, device, seconds, joined)
    if hash_seeds:
        print("Again, in ranks that hash strings differently, as a real job's do:", flush=True)
        run_ranks(play, list(hash_seeds), device, seconds, joined)
    print("passed")


def run_ranks(play: Play, hash_seeds: list[str | None], device: str, seconds: float, joined: bool) -> None:
    """Start a rank for each seed, and exit if one fails. Ranks that need no seed are forked."""
    context: Any = multiprocessing.get_context("spawn" if any(hash_seeds) else "fork")
    meeting, ranks = context.Barrier(len(hash_seeds)), []
    with tempfile.TemporaryDirectory() as folder:
        for rank, seed in enumerate(hash_seeds):
            if seed:
                os.environ["PYTHONHASHSEED"] = seed
            arguments = play, rank, meeting, device, folder if joined else None, seconds
            ranks.append(context.Process(target=play_rank, args=arguments))
            ranks[-1].start()
        try:
            running = ProcessContext(ranks, [""] * len(ranks))
            while not running.join():
                pass
        except ProcessExitedException as error:
            sys.exit(f"FAILED: {error}")


def play_rank(play: Play, rank: int, meeting: Any, device: str, folder: str | None, seconds: float) -> None:
    """Ranks meet at each `yield` of `play`, which gives a fault, "" for none, or None for no check."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(seconds, 120), exit=True)
    failed = False
    try:
        for fault in play(rank, join(rank, meeting.parties, device, folder)):
            if fault is not None:
                print(f"rank {rank}: {fault or 'as expected'}\n", end="", flush=True)
            failed = failed or bool(fault)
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


def mismatch(got: Any, expected: Any, rtol: float = 0.0, atol: Any = 0.0) -> str:
    if got is None or isinstance(got, Mapping):
        return f"got {got}, expected {expected}"
    x, y, atol = (
        torch.as_tensor(v, dtype=torch.float64, device="cpu").detach() for v in (got, expected, atol)
    )
    if x.shape != y.shape:
        return f"got the shape {tuple(x.shape)}, expected {tuple(y.shape)}"
    near = y.isfinite() & ((x - y).abs() <= torch.maximum(rtol * y.abs(), atol))
    wrong = ~(near | (x == y) | (x.isnan() & y.isnan()))
    if not wrong.any():
        return ""
    if x.numel() <= 20:
        return f"got {x.tolist()}, expected {y.tolist()}"
    at = tuple(wrong.nonzero()[0].tolist())
    return f"got {x[at]}, expected {y[at]} at {list(at)}; {wrong.sum()} of {x.numel()} numbers differ"


def unchecked(got: Any) -> str:
    """Accept the value of a metric that is random."""
    return ""


def keyed(got: Any, checks: dict[Any, Callable[[Any], str]]) -> str:
    if not isinstance(got, Mapping) or set(got) != set(checks):
        return f"got {got}, expected the keys {list(checks)}"
    return "; ".join(f"{key}: {fault}" for key, check in checks.items() if (fault := check(got[key])))


def not_a_share(got: Any, least: int, most: int, rows: int, rtol: float) -> str:
    """Check a share of hits, which tied scores allow to be anything from `least` to `most` of `rows`."""
    hits = min(max(float(torch.as_tensor(got).nan_to_num().sum().mul(rows).round()), least), most)
    return mismatch(got, hits / rows, rtol, rtol / rows)


def not_examples(got: Any, losses: list[float], image: tuple[int, ...], eligible: list[list[float]]) -> str:
    """Check for the right losses, each with the image and reconstruction of another eligible row."""
    shapes = {"loss": (len(losses),), "image": (len(losses), *image), "reconstruction": (len(losses), *image)}
    if not isinstance(got, Mapping) or {key: torch.as_tensor(x).shape for key, x in got.items()} != shapes:
        return f"got {got}, expected the shapes {shapes}"
    rows = torch.cat([torch.as_tensor(got[key]).cpu().float().reshape(len(losses), -1) for key in shapes], 1)
    unknown = Counter(map(tuple, rows.tolist())) - Counter(map(tuple, torch.tensor(eligible).tolist()))
    wrong_rows = f"these are not examples that went in: {list(unknown)}" if unknown else ""
    return mismatch(rows[:, 0], torch.tensor(losses)) or wrong_rows
