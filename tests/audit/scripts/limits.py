"""One process with a small metric, a large one, and one that cannot be recorded."""

import resource
import sys
import threading
import time
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
from data import BATCH, CLASSES, DATASET, model
from torch.utils.data import DataLoader
from torchmetrics import MeanMetric
from torchmetrics.classification import MulticlassAccuracy

import metricbench as mb
from metricbench.audit.recording import recorder


class Counter:
    def __init__(self, lock=None):
        self.rows, self.lock = torch.tensor(0), lock

    def update(self, labels):
        self.rows += len(labels)

    def compute(self):
        return self.rows


class AverageMeter:
    count = 0

    def update(self, labels):
        self.count += len(labels)


class Shared:
    rows = 0

    @classmethod
    def update(cls, labels):
        cls.rows += len(labels)

    def compute(self):
        return self.rows


class Static(Shared):
    @staticmethod
    def update(labels):
        Static.rows += len(labels)


class Slotted:
    __slots__ = ("rows",)
    __init__, update, compute = (lambda self: setattr(self, "rows", 0)), Counter.update, Counter.compute


@dataclass(frozen=True)
class Frozen:
    sizes: list = field(default_factory=list)

    def update(self, labels):
        self.sizes.append(len(labels))

    def compute(self):
        return sum(self.sizes)


class Delegating:
    def __init__(self):
        self.inner = Frozen()

    def __getattr__(self, name):
        return getattr(object.__getattribute__(self, "inner"), name)


def unusual_objects():
    Static.rows = 0
    meters = [
        mb.audited(AverageMeter()),  # no compute
        mb.audited(Shared()),  # class method
        mb.audited(Static()),  # static method
        mb.audited(Slotted()),  # slots
        mb.audited(Frozen()),  # frozen
        mb.audited(Delegating()),  # delegating
    ]
    for _, labels in DataLoader(DATASET, BATCH):
        for meter in meters:
            meter.update(labels)
    assert [meters[0].count, *(meter.compute() for meter in meters[1:])] == [len(DATASET)] * 6
    assert mb.audited(Frozen) is Frozen  # a class
    assert mb.audited(None) is None  # no object


def captured():
    """Stand in for a GPU on which a graph is being captured, and which refuses to be waited for."""
    metric = mb.audited(Counter())  # captured
    metric.update(DATASET[:4][1])
    capturing = {"is_initialized": lambda: True, "is_current_stream_capturing": lambda: True}
    with patch.multiple(torch.cuda, **capturing, current_stream=None, synchronize=None):
        metric.update(DATASET[4:][1])
    assert metric.compute() == len(DATASET)


if "slow-recording" in sys.argv:
    copy, copies = recorder.plain_copy, []
    recorder.plain_copy = lambda *arguments: copies.append(1) or copy(*arguments)
    recorder.perf_counter = lambda: time.perf_counter() + 3600 * len(copies)  # Each copy takes an hour.
if "small-files" in sys.argv:
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

accuracy = MulticlassAccuracy(CLASSES, average="micro")  # small
large = MeanMetric()  # large
counter = mb.audited(Counter())  # counter
locked = mb.audited(Counter(threading.Lock()))  # locked
other = Counter()
loss = MeanMetric()  # one number a batch
for features, labels in DataLoader(DATASET, BATCH):
    large.update(torch.ones(len(labels), 20_000))
    accuracy.update(model(features), labels)
    loss.update(features.mean())
    for metric in (counter, locked, other):
        metric.update(labels)
loss.compute()
if "compiled" in sys.argv:
    broken = MulticlassAccuracy(CLASSES, average="micro")  # compiled
    whole = mb.audited(Counter())  # compiled whole
    step = torch.compile(lambda features, labels: broken.update(model(features), labels), backend="eager")
    add = torch.compile(lambda labels: whole.update(labels), backend="eager", fullgraph=True)
    for features, labels in DataLoader(DATASET, BATCH):
        step(features, labels)
        add(labels)
    assert (broken.compute(), whole.compute()) == (accuracy.compute(), len(DATASET))
if "unusual" in sys.argv:
    unusual_objects()
    captured()
print(*(float(metric.compute()) for metric in (large, counter, locked, other, accuracy)))
sys.exit(3 * ("fail" in sys.argv))
