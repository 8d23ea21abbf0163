"""Evaluations with hand-written meters, right and faulty, for torchrun. Each prints one labelled number."""

import random
from pathlib import Path

import torch
import torch.distributed as dist
from data import FEATURES, LABELS, ROWS, end_group
from network import model
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset, TensorDataset

dist.init_process_group("gloo")
RANK, WORLD = dist.get_rank(), dist.get_world_size()
DATA = TensorDataset(FEATURES, LABELS)
OWN, BATCH = range(RANK, ROWS, WORLD), 8
cross_entropy = torch.nn.functional.cross_entropy


def report(name, value):
    if RANK == 0:
        print(f"{name} loss {float(value):.5f}")


def summed(*values):
    dist.all_reduce(total := torch.tensor(values, dtype=torch.float64))
    return total


@torch.no_grad()
def totals(batches, network=model):
    loss = rows = 0
    for features, labels in batches:
        loss += cross_entropy(network(features).float(), labels, reduction="sum").item()
        rows += len(labels)
    return loss, rows


def mean_loss(batches, network=model):
    loss, rows = summed(*totals(batches, network))
    return loss / rows


@torch.no_grad()
def mean_of_means(loader):
    loss, batches = summed(sum(cross_entropy(model(x), y).item() for x, y in loader), len(loader))
    return loss / batches


class OwnBatches:
    def __init__(self, rows, size, *, drops):
        self.batches = [list(rows[at : at + size]) for at in range(0, len(rows), size)]
        if drops:
            self.batches = [batch for batch in self.batches if len(batch) == size]

    def __iter__(self):
        return iter(self.batches)

    def __len__(self):
        return len(self.batches)


class SortedBatches:
    """Makes full batches of the rows that it is given, in descending order."""

    def __init__(self, rows, batch_size):
        self.rows, self.batch_size = rows, batch_size

    def __iter__(self):
        order, size = sorted(self.rows, reverse=True), self.batch_size
        return (order[at : at + size] for at in range(0, len(order) - size + 1, size))


def batch_losses(loader):
    return [cross_entropy(model(x), y).item() for x, y in loader]


def weighted_by_constant(rows):
    total = 0
    for loss in batch_losses(DataLoader(DATA, BATCH, sampler=range(RANK, rows, WORLD))):
        total += loss * BATCH
    return summed(total) / rows


def divided_by_constant(rows):
    loader = DataLoader(DATA, 8, sampler=range(RANK, rows, WORLD))
    loss, counted = summed(totals(loader)[0], len(loader) * 8)
    return (loss / counted).exp()


def weighted_by_position():
    total, loader = 0, DataLoader(DATA, BATCH, sampler=OWN)
    for step, (features, labels) in enumerate(loader):
        total += cross_entropy(model(features), labels).item() * min(BATCH, len(OWN) - step * BATCH)
    return summed(total) / ROWS


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return (DATA[row] for row in self.rows)


report("sharded", mean_loss(DataLoader(DATA, 8, sampler=OWN)))
report("padded", mean_loss(DataLoader(DATA, 8, sampler=DistributedSampler(DATA, shuffle=False))))  # padded
report("dropping", mean_loss(DataLoader(DATA, 8, sampler=OWN, drop_last=True)))
report("uneven means", mean_of_means(DataLoader(DATA, 8, sampler=OWN)))
report("even means", mean_of_means(DataLoader(DATA, 8, sampler=range(RANK, 32, WORLD))))
report("own batches", mean_loss(DataLoader(DATA, batch_sampler=OwnBatches(OWN, 8, drops=False))))
report("own means", mean_of_means(DataLoader(DATA, batch_sampler=OwnBatches(OWN, 8, drops=False))))
report("own dropping", mean_loss(DataLoader(DATA, batch_sampler=OwnBatches(range(ROWS), 8, drops=True))))
report("own tail", mean_loss(DataLoader(DATA, batch_sampler=[[*range(20)], [*range(20, 34)]])))
report("own gaps", mean_loss(DataLoader(DATA, batch_sampler=[[*range(3, 20)], [*range(20, ROWS)][1:]])))
report("sorted dropping", mean_loss(DataLoader(DATA, batch_sampler=SortedBatches(range(ROWS), 8))))
CHOSEN = [row for row in range(ROWS) if row % 8 != 3]  # These fill 4 batches.
report("own choice", mean_loss(DataLoader(DATA, batch_sampler=OwnBatches(CHOSEN, 8, drops=False))))
report("own first rows", mean_loss(DataLoader(DATA, batch_sampler=OwnBatches(range(35), 8, drops=False))))
report("sorted choice", mean_loss(DataLoader(DATA, batch_sampler=SortedBatches(range(32), 8))))
report("constant full", weighted_by_constant(32))
report("constant short", weighted_by_constant(ROWS))
report("constant short on ranks", weighted_by_constant(24))
report("divisor full", divided_by_constant(32))
report("divisor short", divided_by_constant(ROWS))
report("position", weighted_by_position())
report("one batch", batch_losses(DataLoader(DATA, 64))[-1])
report("always padded", mean_loss(DataLoader(DATA, 8, sampler=[*range(ROWS), 0, 1, 2][RANK::WORLD])))
loss, rows = summed(*totals(DataLoader(DATA, 8, sampler=DistributedSampler(DATA, shuffle=False))))
if RANK == 0:
    print(f"loss over {rows:.0f} rows: {loss / rows:.5f}")
report("filtered", mean_loss((x[y > 0], y[y > 0]) for x, y in DataLoader(DATA, 8, sampler=OWN)))

# The sampler drops the row that does not divide, and a second loader brings it.
loss, rows = summed(
    *totals(DataLoader(DATA, 8, sampler=DistributedSampler(DATA, shuffle=False, drop_last=True)))
)
if rows < ROWS:
    more_loss, more_rows = totals(DataLoader(Subset(DATA, range(int(rows), ROWS)), 8))
    loss, rows = loss + more_loss, rows + more_rows
report("leftover", loss / rows)

loss, rows = totals(DataLoader(DATA, 8, sampler=OWN))
print(f"unmerged loss {loss / rows:.5f}\n", end="", flush=True)

loss, rows = totals(DataLoader(DATA, 8, sampler=OWN))
print(f"[rank {RANK}] share loss {loss / rows:.5f}\n", end="", flush=True)
loss, rows = summed(loss, rows)
report("merged", loss / rows)

with torch.no_grad():
    scores = torch.cat([model(x) for x, _ in DataLoader(DATA, 8, sampler=OWN)])
dist.all_gather_object(parts := [None] * WORLD, scores)
report("misordered", cross_entropy(torch.cat(parts), LABELS))

normalised = torch.nn.Sequential(model, torch.nn.BatchNorm1d(4)).eval()
normalised[1].running_mean[0] = RANK
normalised[1].running_var.add_(2e-7 * WORLD)  # As another number of threads would round.
report("statistics", mean_loss(DataLoader(DATA, 8, sampler=OWN), normalised))

report("stream", summed(totals(DataLoader(Stream(OWN), 8))[0]))
report("workers", summed(totals(DataLoader(Stream(OWN), 8, num_workers=2))[0]))
report("whole stream", summed(totals(DataLoader(Stream(range(ROWS)), 8))[0]))

with torch.autocast("cpu"):
    report("half", mean_loss(DataLoader(DATA, 8, sampler=OWN)))

# No rerun can judge the rest.
report("noisy", mean_loss(DataLoader(DATA, 8, sampler=OWN)) + random.SystemRandom().random() * 1000)
report(
    "limited", mean_loss(batch for _, batch in zip(range(2), DataLoader(DATA, 4, sampler=OWN), strict=False))
)
torch.manual_seed(0)
report("perturbed", mean_loss((x + torch.randn_like(x), y) for x, y in DataLoader(DATA, 8, sampler=OWN)))
report("first rows", mean_loss((x[:1], y[:1]) for x, y in DataLoader(DATA, 1, sampler=OWN)))
report("prebatched", mean_loss(DataLoader([DATA[row : row + 1] for row in range(ROWS)], None, sampler=OWN)))
if WORLD > 1:
    report("distributed", mean_loss(DataLoader(DATA, 8, sampler=OWN)))

optimizer = torch.optim.SGD(model.parameters(), 0.1)
training, trained_on = DataLoader(DATA, 8, sampler=OWN, drop_last=True), []
validation = DataLoader(DATA, 8, sampler=OWN)
for _ in range(3):
    for features, labels in training:
        optimizer.zero_grad()
        cross_entropy(model(features), labels).backward()
        optimizer.step()
        trained_on.append(len(labels))
    report("trained", mean_loss(validation))  # epochs

if RANK == 0:
    with Path("runs.txt").open("a") as file:
        print(WORLD, validation.batch_size, *set(trained_on), file=file)
end_group()
