# Shows a fault in a metric.
#
# torchmetrics, mse, scenario float16: wrong
#
# inf, expected 668.939
#
# Run this file with python. It starts its own ranks and exits with 1 while the fault is there. A step that
# hangs ends with each rank's stack; an argument sets the seconds to wait for that.

import faulthandler
import multiprocessing
import os
import sys
import tempfile
import torch
import torch.distributed as dist
import traceback
from collections.abc import Mapping
from torch.multiprocessing.spawn import ProcessExitedException
from torch.multiprocessing.spawn import start_processes
from types import SimpleNamespace as Context


def play(rank, device):
    metric = create(device, {})
    yield None
    metric.update(*runs([5, 14, 10, 9, 11, 21, 4, 7, 6, 11], torch.tensor([105.0, 114.0, 123.0, 67.0, 67.0,
        69.0, 115.0, 128.0, 99.0, 154.0], dtype=torch.float16), torch.tensor([87.0, 94.0, 96.0, 89.0, 85.0,
        95.0, 91.0, 100.0, 82.0, 112.0], dtype=torch.float16)))
    yield mismatch(metric.compute(), 668.9387755102041, rtol=0.001953125)


def create(device, params, group=None):
    rank, world_size = (dist.get_rank(group), dist.get_world_size(group)) if dist.is_initialized() else (0, 1)
    ctx = Context(device=device, rank=rank, world_size=world_size, group=group, params=params, sync=None)
    return regression_metric(ctx, kind='MeanSquaredError')


def regression_metric(ctx, kind, **options):
    from torchmetrics import regression
    return getattr(regression, kind)(process_group=ctx.group, **options).to(ctx.device)


def join(rank, world_size, kind, folder):
    torch.set_num_threads(1)
    device = torch.device(kind)
    if kind == 'cuda':
        device = torch.device(kind, rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    if folder:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world_size))
        loopback = 'lo0' if sys.platform == 'darwin' else 'lo'
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        backend = 'nccl' if kind == 'cuda' and world_size <= torch.cuda.device_count() else 'gloo'
        dist.init_process_group(backend, f'file://{folder}/store', rank=rank, world_size=world_size)
    return device


class NotApplicable(Exception):
    """The metric does not offer what a step asks for, so the program says nothing about it."""


def run(play, world_size, device, seconds, joined=True):
    """Fork the ranks. They meet at each `yield` of `play`, which gives a fault, "" or None for no check."""
    seconds = float(sys.argv[1]) if sys.argv[1:] else seconds
    meeting = multiprocessing.get_context('fork').Barrier(world_size)

    def main(rank, folder):
        faulthandler.enable()
        faulthandler.dump_traceback_later(max(seconds, 120), exit=True)
        failed = False
        try:
            for fault in play(rank, join(rank, world_size, device, folder if joined else None)):
                if fault is not None:
                    print(f"rank {rank}: {fault or 'as expected'}\n", end='', flush=True)
                failed = failed or bool(fault)
                faulthandler.dump_traceback_later(2 * seconds, exit=True)
                meeting.wait()
                faulthandler.dump_traceback_later(seconds, exit=True)
        except NotApplicable as reason:
            print(f'rank {rank}: nothing more to check, since {reason}', flush=True)
        except BaseException:
            traceback.print_exc()
            failed = True
        os._exit(failed)
    with tempfile.TemporaryDirectory() as folder:
        try:
            start_processes(main, (folder,), world_size, start_method='fork')
        except ProcessExitedException as error:
            sys.exit(f'FAILED: {error}')
    print('passed')


def runs(copies, *inputs):
    """Repeat each row as often as `copies` says."""
    return [x.repeat_interleave(torch.tensor(copies, device=x.device), dim=0) for x in inputs]


def mismatch(got, expected, rtol=0.0, atol=0.0):
    if got is None or isinstance(got, Mapping):
        return f'got {got}, expected {expected}'
    x, y, atol = (torch.as_tensor(v, dtype=torch.float64, device='cpu').detach() for v in (got, expected, atol))
    if x.shape != y.shape:
        return f'got the shape {tuple(x.shape)}, expected {tuple(y.shape)}'
    near = y.isfinite() & ((x - y).abs() <= torch.maximum(rtol * y.abs(), atol))
    wrong = ~(near | (x == y) | x.isnan() & y.isnan())
    if not wrong.any():
        return ''
    if x.numel() <= 20:
        return f'got {x.tolist()}, expected {y.tolist()}'
    at = tuple(wrong.nonzero()[0].tolist())
    return f'got {x[at]}, expected {y[at]} at {list(at)}; {wrong.sum()} of {x.numel()} numbers differ'


if __name__ == "__main__":
    run(play, 1, 'cpu', seconds=60)
