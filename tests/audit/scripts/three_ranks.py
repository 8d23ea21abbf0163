"""Forked ranks gather 37 padded rows and keep the first 37, which is right only in the sampler's order."""

import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from data import BATCH, CLASSES, DATASET, ROWS, end_group, model
from network import predict
from torch.utils.data import DataLoader, DistributedSampler, Subset
from torchmetrics.classification import MulticlassConfusionMatrix

in_turn = MulticlassConfusionMatrix(CLASSES, sync_on_compute=False)  # sound: in turn
by_rank = MulticlassConfusionMatrix(CLASSES, sync_on_compute=False)  # faulty: by rank
two_rows = MulticlassConfusionMatrix(CLASSES)  # sound: an empty rank
first_rank = MulticlassConfusionMatrix(CLASSES, sync_on_compute=False)  # faulty: one shard


def gathered(tensor):
    parts = [torch.empty_like(tensor) for _ in range(3)]
    dist.all_gather(parts, tensor)
    return torch.stack(parts)


def main(rank, meeting):
    dist.init_process_group("gloo", init_method=f"file://{meeting}/file", rank=rank, world_size=3)
    loader = DataLoader(DATASET, BATCH, sampler=DistributedSampler(DATASET, shuffle=False))
    outputs = [(predict(features), labels) for features, labels in loader]
    columns = [gathered(torch.cat(column)) for column in zip(*outputs, strict=True)]
    in_turn.update(*(column.transpose(0, 1).flatten(0, 1)[:ROWS] for column in columns))
    by_rank.update(*(column.flatten(0, 1)[:ROWS] for column in columns))
    for features, labels in DataLoader(Subset(DATASET, [0, 1]), sampler=range(rank, 2, 3)):
        two_rows.update(model(features), labels)
    for metric in (in_turn, by_rank, two_rows):
        metric.compute()
    if rank == 0:
        for features, labels in loader:
            first_rank.update(model(features), labels)
        first_rank.compute()
    end_group()


torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as folder:
    mp.start_processes(main, (folder,), nprocs=3, start_method="fork")
