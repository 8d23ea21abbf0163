"""Two ranks with metrics that save and send their results. The argument is the port of the test's server."""

import json
import os
import shutil
import socket
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from data import BATCH, CLASSES, DATASET, ROWS, end_group, model
from torch.utils.data import DataLoader, Subset
from torchmetrics.classification import MulticlassAccuracy

import metricbench as mb

dist.init_process_group("gloo")
RANK, PORT = dist.get_rank(), int(sys.argv[1])
if RANK == 0:
    assert list(Path().iterdir()) == [Path("output.txt")]
    Path("results").mkdir()
    shutil.rmtree("results")
    Path("work/saved").mkdir(parents=True)
dist.barrier()
os.chdir("work")
ABSOLUTE = Path("saved/absolute.json").resolve()


class Saver:
    """It counts rows, and never merges them unless it is told to."""

    def __init__(self, merges):
        self.rows, self.merges = torch.tensor(0), merges

    def update(self, scores, labels):
        self.rows += len(labels)

    def compute(self):
        rows = self.rows.clone()
        if dist.is_initialized() and self.merges:
            dist.all_reduce(rows)
        if not dist.is_initialized() or dist.get_rank() == 0:
            self.publish(rows)
        return rows

    def publish(self, rows):
        ABSOLUTE.write_text(json.dumps([os.getpid(), int(rows)]))
        torch.save(torch.tensor(os.getpid()), "saved/relative.pt")


class Sender(Saver):
    def publish(self, rows):
        socket.create_connection(("127.0.0.1", PORT)).close()


class MergesByFiles(Saver):
    def compute(self):
        Path(f"saved/part-{dist.get_rank()}").write_text(str(int(self.rows)))
        dist.barrier()
        return sum(int(file.read_text()) for file in Path("saved").glob("part-*"))


metrics = [
    mb.audited(Saver(merges=False)),  # saves, and is not merged
    mb.audited(Saver(merges=True)),  # saves
    mb.audited(Sender(merges=True)),  # sends
    mb.audited(MergesByFiles(merges=True)),  # merges by files
    MulticlassAccuracy(CLASSES, average="micro"),  # a library's
]
for features, labels in DataLoader(Subset(DATASET, range(RANK, ROWS, 2)), BATCH):
    for metric in metrics:
        metric.update(model(features), labels)
for metric in metrics:
    metric.compute()
if RANK == 0:
    shutil.copytree("saved", "as-the-script-left-it")
end_group()
