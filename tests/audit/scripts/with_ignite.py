"""An ignite Engine in ranks from mp.spawn."""

import tempfile

import torch.distributed as dist
import torch.multiprocessing as mp
from data import BATCH, DATASET, ROWS, end_group, model
from ignite.engine import Engine
from ignite.metrics import Accuracy, Fbeta, RunningAverage
from torch.utils.data import DataLoader, DistributedSampler


class ErrorRate(Accuracy):
    def compute(self):
        return 1 - super().compute()


def step(engine, batch):
    return {"scores": model(batch[0]), "labels": batch[1]}


def pair(output):
    return output["scores"], output["labels"]


def main(rank, meeting):
    dist.init_process_group("gloo", init_method=f"file://{meeting}/file", rank=rank, world_size=2)
    exact, padded = Engine(step), Engine(step)
    ErrorRate(pair).attach(exact, "errors")  # sound: subclass
    Fbeta(1, output_transform=pair).attach(exact, "f1")  # sound: expression
    Accuracy(pair).attach(padded, "accuracy")  # faulty: padded
    Fbeta(1, output_transform=pair).attach(padded, "f1")  # faulty: expression
    running = RunningAverage(output_transform=lambda output: output["scores"].mean())  # unknown: running
    running.attach(padded, "mean")
    print(exact.run(DataLoader(DATASET, BATCH, sampler=range(rank, ROWS, 2)), max_epochs=2).metrics)
    print(padded.run(DataLoader(DATASET, BATCH, sampler=DistributedSampler(DATASET))).metrics)
    end_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(main, (folder,), nprocs=2)
