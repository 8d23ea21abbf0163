"""Evaluation loops in plain torch.distributed, sound and faulty. A comment names each for the tests."""

import json
import sys

import torch
import torch.distributed as dist
import torcheval.metrics
import torchmetrics
from data import BATCH, CLASSES, DATASET, FEATURES, LABELS, ROWS, end_group, model
from network import predict
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset, TensorDataset
from torcheval.metrics.toolkit import sync_and_compute
from torchmetrics.classification import MulticlassAccuracy, MulticlassConfusionMatrix, MulticlassF1Score

import metricbench as mb

dist.init_process_group("gloo")
RANK, WORLD = dist.get_rank(), dist.get_world_size()
MICRO = {"num_classes": CLASSES, "average": "micro"}


def padded(dataset=DATASET, batch=BATCH, shuffle=False, drop_last=False, **options):
    sampler = DistributedSampler(dataset, shuffle=shuffle, drop_last=drop_last)
    return DataLoader(dataset, batch, sampler=sampler, **options)


def exact(**options):
    return DataLoader(Subset(DATASET, range(RANK, ROWS, WORLD)), BATCH, **options)


def evaluate(metric, loader):
    for features, labels in loader:
        metric.update(model(features), labels)
    return metric.compute()


def gathered(tensor):
    parts = [torch.empty_like(tensor) for _ in range(WORLD)]
    dist.all_gather(parts, tensor)
    return parts


def add_up(metric, loader):
    for (values,) in loader:
        metric.update(values)
    return metric.compute()


class Meter:
    def __init__(self, merge):
        self.merge, self.totals = merge, torch.zeros(2)

    def update(self, scores, labels):
        self.totals += torch.tensor([(scores.argmax(1) == labels).sum(), len(labels)])

    def compute(self):
        totals = self.totals.clone() if self.merge == "sums" else self.totals / self.totals[1]
        if dist.is_initialized():
            dist.all_reduce(totals)
        return totals[0] / totals[1]


class FirstRankMeter(Meter):
    def compute(self):
        value = super().compute()
        return value if not dist.is_initialized() or dist.get_rank() == 0 else None


class GlobalMeter(Meter):
    def compute(self):
        value = self.totals[0] / self.totals[1]
        dist.all_reduce(value)
        return value / WORLD


class Buckets:
    """A batch sampler whose `len()` uses up random numbers."""

    def __iter__(self):
        return iter(torch.randperm(ROWS).split(BATCH))

    def __len__(self):
        return len(list(iter(self)))


class Boxes(torchmetrics.MeanMetric):
    def update(self, targets):
        super().update(torch.tensor([len(one["boxes"]) for one in targets]))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(zip(FEATURES[RANK::WORLD], LABELS[RANK::WORLD], strict=True))


def sound():
    yield evaluate(MulticlassAccuracy(**MICRO), exact(num_workers=1))  # sound: exact shards

    metric, left = MulticlassAccuracy(**MICRO), len(range(RANK, ROWS, WORLD))  # sound: padding cut off
    for features, labels in padded(shuffle=True):
        metric(model(features)[:left], target=labels[:left])
        left -= len(labels)
    yield metric.compute()

    weighted = torchmetrics.MeanMetric()  # sound: padding given no weight
    ignoring = MulticlassAccuracy(**MICRO, ignore_index=-1)  # sound: padding ignored
    left = len(range(RANK, ROWS, WORLD))
    for features, labels in padded():
        real, left = torch.arange(len(labels)) < left, left - len(labels)
        weighted.update(labels, real)
        ignoring.update(model(features), labels.where(real, -1))
    yield from (weighted.compute(), ignoring.compute())

    metric = torcheval.metrics.MulticlassAccuracy()  # sound: only rank 0 updates
    for features, labels in DataLoader(DATASET, batch_sampler=Buckets()):
        if RANK == 0:
            metric.update(model(features), labels)
    yield metric.compute()

    metric = mb.audited(FirstRankMeter("sums"))  # sound: two datasets, and a number on rank 0 alone
    for part in (Subset(DATASET, range(20)), Subset(DATASET, range(20, ROWS))):
        for features, labels in DataLoader(part, BATCH, sampler=range(RANK, len(part), WORLD)):
            metric.update(model(features), labels)
    yield metric.compute()

    outputs = [(predict(features), labels) for features, labels in padded()]
    scores, labels = (
        torch.stack(gathered(torch.cat(one)), 1).flatten(0, 1)[:ROWS] for one in zip(*outputs, strict=True)
    )
    if RANK == 0:
        metric = MulticlassAccuracy(**MICRO, sync_on_compute=False)  # sound: gathered at the end
        metric.update(scores, labels)
        yield metric.compute()

    metric = MulticlassAccuracy(**MICRO)  # sound: every other batch
    for step, (features, labels) in enumerate(DataLoader(DATASET, BATCH)):
        if step % WORLD == RANK:
            metric.update(model(features), labels)
    yield metric.compute()

    metric = torcheval.metrics.MulticlassAccuracy()  # sound: local progress, then merged
    for features, labels in exact():
        metric.update(model(features), labels).compute()
    yield sync_and_compute(metric)

    yield add_up(torchmetrics.SumMetric(), padded(TensorDataset(torch.ones(8)), 2))  # sound: equal rows
    yield evaluate(mb.audited(Meter("sums")), exact())  # sound: own meter
    created = mb.create("accuracy", "cpu-tensor", num_classes=CLASSES)
    yield evaluate(mb.audited(created), exact())  # sound: mb.create
    yield evaluate(mb.module("accuracy", num_classes=CLASSES), exact())  # sound: mb.module
    yield evaluate(MulticlassAccuracy(**MICRO), DataLoader(DATASET, BATCH))  # sound: a ratio of doubled rows

    wrapper = torchmetrics.ClasswiseWrapper(MulticlassF1Score(CLASSES, average=None))  # sound: wrapper
    for _ in range(2):
        yield evaluate(wrapper, exact())
        wrapper.reset()


def faulty():
    by_hand = [(FEATURES[RANK::WORLD], LABELS[RANK::WORLD])]
    yield evaluate(MulticlassAccuracy(**MICRO, sync_on_compute=False), by_hand)  # faulty: by hand, not merged
    yield evaluate(MulticlassConfusionMatrix(CLASSES), [(FEATURES, LABELS)])  # faulty: by hand, all rows
    yield add_up(torchmetrics.SumMetric(), [(torch.ones(5),)])  # unknown: equal rows

    hits = TensorDataset(torch.tensor([1.0, 0.0, 0.0]))
    yield add_up(torchmetrics.MeanMetric(), padded(hits, 1))  # faulty: three hits

    many = TensorDataset((torch.arange(50_001) % 2 == 0).double())
    yield add_up(torchmetrics.MeanMetric(), padded(many, 5000))  # faulty: one row in many

    parts = {"accuracy": MulticlassAccuracy(**MICRO), "f1": MulticlassF1Score(CLASSES)}
    collection = torchmetrics.MetricCollection(parts)  # faulty: collection
    yield evaluate(collection, padded(shuffle=True, num_workers=1))

    yield evaluate(MulticlassAccuracy(**MICRO), padded(drop_last=True))  # faulty: sampler drops
    yield evaluate(MulticlassAccuracy(**MICRO), exact(drop_last=True))  # faulty: loader drops
    yield evaluate(MulticlassConfusionMatrix(CLASSES), DataLoader(DATASET, BATCH))  # faulty: no sampler
    yield evaluate(torcheval.metrics.MulticlassAccuracy(), exact())  # faulty: never merged
    yield evaluate(mb.audited(Meter("means")), exact())  # faulty: mean of means

    metric = MulticlassAccuracy(**MICRO)  # faulty: script drops
    for features, labels in exact():
        if len(labels) == BATCH:
            metric.update(model(features), labels)
    yield metric.compute()

    metric = torchmetrics.text.WordErrorRate()  # faulty: texts
    for heard, said in padded([("a b", "a b"), ("a x", "a b"), ("x y", "a b")], 2):
        metric.update(heard, said)
    yield metric.compute()

    metric = Boxes()  # faulty: detection targets
    for targets in padded([{"boxes": torch.ones(count, 4)} for count in (1, 3, 8)], 2, collate_fn=tuple):
        metric.update(targets)
    yield metric.compute()

    metric = MulticlassAccuracy(**MICRO)  # faulty: dropout
    for features, labels in padded():
        metric.update(model(torch.dropout(features, 0.5, True)), labels)
    yield metric.compute()

    metric = MulticlassAccuracy(**MICRO)  # faulty: flattened
    for features, labels in padded(TensorDataset(FEATURES[:35].view(7, 5, 6), LABELS[:35].view(7, 5)), 3):
        metric.update(model(features).flatten(0, 1), labels.flatten())
    yield metric.compute()

    metric = MulticlassConfusionMatrix(CLASSES)  # faulty: not reset
    for _ in range(2):
        yield evaluate(metric, exact())


def unknown():
    yield evaluate(MulticlassAccuracy(**MICRO), DataLoader(Stream(), BATCH))  # unknown: stream

    shard = TensorDataset(FEATURES[RANK:36:WORLD], LABELS[RANK:36:WORLD])
    yield evaluate(MulticlassConfusionMatrix(CLASSES), DataLoader(shard, BATCH))  # unknown: own datasets

    metric = MulticlassAccuracy(**MICRO)  # unknown: filtered
    for features, labels in padded():
        metric.update(model(features)[labels > 0], labels[labels > 0])
    yield metric.compute()

    first = (batch for _, batch in zip(range(2), padded(), strict=False))
    yield evaluate(MulticlassAccuracy(**MICRO), first)  # unknown: stopped early
    base = MulticlassAccuracy(**MICRO)
    metric = torchmetrics.BootStrapper(base, sampling_strategy="multinomial")  # unknown: random
    yield evaluate(metric, exact())

    by_hand = [(FEATURES[20 + RANK : 28 : WORLD], LABELS[20 + RANK : 28 : WORLD])]
    yield evaluate(MulticlassAccuracy(**MICRO), by_hand)  # unknown: after another loader

    metric = MulticlassAccuracy(**MICRO)  # unknown: one group of rows
    for features, labels in DataLoader(Subset(DATASET, range(RANK, ROWS, WORLD))):
        if features[0, 0] > 0:
            metric.update(model(features), labels)
    yield metric.compute()

    yield evaluate(mb.audited(GlobalMeter("means")), exact())  # unknown: world size in a global

    metric = MulticlassAccuracy(**MICRO)  # unknown: setting changed
    for metric.top_k in (1, 3):
        metric.reset()
        yield evaluate(metric, exact())

    for features, labels in exact():
        metric = torcheval.metrics.MulticlassAccuracy()  # unknown: one for each batch
        metric.update(model(features), labels).compute()


torch.manual_seed(RANK)
values = [value for name in sys.argv[1:] for value in globals()[name]()]
if RANK == 0:
    print(
        "values:",
        json.dumps(values, default=torch.Tensor.tolist),
        "next random number:",
        torch.rand(1).item(),
    )
end_group()
