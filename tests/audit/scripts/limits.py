"""One process with a small metric, a large one, and one that cannot be recorded."""

import resource
import sys
import threading
import time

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


if "slow-recording" in sys.argv:
    copy = recorder.plain_copy
    recorder.plain_copy = lambda *arguments: time.sleep(0.02) or copy(*arguments)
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
print(*(float(metric.compute()) for metric in (large, counter, locked, other, accuracy)))
sys.exit(3 * ("fail" in sys.argv))
