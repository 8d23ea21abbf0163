"""Faults that only a job on GPUs has, each beside a way of doing the same thing that is sound."""

from contextlib import suppress
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional_collectives
from torch.utils._python_dispatch import TorchDispatchMode

import metricbench as mb


@mb.implementation("mse", name="device-sums")
class DeviceSums:
    def __init__(self, ctx):
        self.ctx = ctx
        self.reset()

    def reset(self):
        self.sums = torch.zeros(2, dtype=torch.float64, device=self.ctx.device)

    def terms(self, preds, target):
        errors = preds.detach().double() - target.double()
        return torch.stack([errors.square().sum(), errors.new_full((), len(errors))])

    def update(self, preds, target):
        self.sums += self.terms(preds, target)

    def compute(self):
        sums = self.merged(self.sums.clone()) if self.ctx.world_size > 1 else self.sums
        return sums[0] / sums[1]

    def merged(self, sums):
        dist.all_reduce(sums)
        return sums


@mb.implementation("mse", name="host-sums")
class HostSums(DeviceSums):
    def reset(self):
        self.sums = torch.zeros(2, dtype=torch.float64)

    def terms(self, preds, target):
        return super().terms(preds, target).cpu()


mb.implementation("mse", name="host-sums-for-cpus", devices=("cpu",))(HostSums)
mb.implementation("mse", name="host-sums-for-gpus", devices=("cuda",))(HostSums)
mb.implementation("mse", name="device-sums-for-gpus", devices=("cuda",))(DeviceSums)


@mb.implementation("mse", name="moves-by-backend")
class MovesByBackend(HostSums):
    def merged(self, sums):
        return super().merged(sums.cuda() if dist.get_backend() == "nccl" else sums)


@mb.implementation("mse", name="moves-if-available")
class MovesIfAvailable(HostSums):
    DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

    def merged(self, sums):
        return super().merged(sums.to(self.DEVICE))


@mb.implementation("mse", name="sends-objects")
class SendsObjects(HostSums):
    def merged(self, sums):
        everyones = [None] * self.ctx.world_size
        dist.all_gather_object(everyones, sums)
        return sum(everyones)


@mb.implementation("mse", name="own-gloo-group")
class OwnGlooGroup(HostSums):
    backend = "gloo"

    def merged(self, sums):
        dist.all_reduce(sums, group=dist.new_group(backend=self.backend))
        return sums


@mb.implementation("mse", name="own-default-group")
class OwnDefaultGroup(OwnGlooGroup):
    backend = None


@mb.implementation("mse", name="device-from-batches")
class DeviceFromBatches(DeviceSums):
    def reset(self):
        self.sums = torch.zeros(2, dtype=torch.float64)

    def update(self, preds, target):
        self.sums = self.sums.to(preds.device) + self.terms(preds, target)


@mb.implementation("mse", name="sends-a-column")
class SendsAColumn(DeviceSums):
    def merged(self, sums):
        column = torch.stack([sums, sums], dim=1)[:, 0]
        everyones = [torch.empty_like(sums) for _ in range(self.ctx.world_size)]
        dist.all_gather(everyones, column)
        return sum(everyones)


@mb.implementation("mse", name="bitwise-flags")
class BitwiseFlags(DeviceSums):
    def merged(self, sums):
        dist.all_reduce(sums.isnan().long(), dist.ReduceOp.BOR)
        return super().merged(sums)


@mb.implementation("mse", name="functional-bitwise-flags")
class FunctionalBitwiseFlags(DeviceSums):
    def merged(self, sums):
        functional_collectives.all_reduce(sums.isnan().long(), "band", dist.group.WORLD)
        return super().merged(sums)


class KeepsTheReduction(TorchDispatchMode):
    """Gets a reduction in the form that c10d's operators take, which Python has no constructor for."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.c10d.allreduce_.default:
            self.reduction = args[2]
        return func(*args, **kwargs or {})


@mb.implementation("mse", name="operator-bitwise-flags")
class OperatorBitwiseFlags(DeviceSums):
    """Calls the operator and no Python method of the group, as a C++ extension does."""

    def merged(self, sums):
        gloo = dist.new_group(backend="gloo")
        with KeepsTheReduction() as kept:
            dist.all_reduce(torch.zeros(1, dtype=torch.long), dist.ReduceOp.BXOR, gloo)
        _, work = torch.ops.c10d.allreduce_(
            [sums.isnan().long()], dist.group.WORLD.boxed(), kept.reduction, None
        )
        dist.Work.unbox(work).wait()
        return super().merged(sums)


@mb.implementation("mse", name="gives-up-a-barrier")
class GivesUpABarrier(DeviceSums):
    def merged(self, sums):
        group = dist.new_group()
        if dist.get_rank() == 0:
            with suppress(RuntimeError):
                dist.barrier(group, timeout=timedelta(milliseconds=50))
        return super().merged(sums)


@mb.implementation("mse", name="reads-addresses")
class ReadsAddresses(DeviceSums):
    def terms(self, preds, target):
        assert preds.data_ptr() or not len(preds)
        return super().terms(preds, target)


@mb.implementation("mse", name="early-host-read", devices=("cuda",))
class EarlyHostRead(MovesByBackend):
    def terms(self, preds, target):
        return DeviceSums.terms(self, preds, target).to("cpu", non_blocking=True)


@mb.implementation("mse", name="side-stream-never-waits", devices=("cuda",))
class SideStream(DeviceSums):
    waits = False

    def update(self, preds, target):
        stream = torch.cuda.Stream()
        if self.waits:
            stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            super().update(preds, target)
        stream.synchronize()


@mb.implementation("mse", name="side-stream-waits", devices=("cuda",))
class WaitingSideStream(SideStream):
    waits = True
