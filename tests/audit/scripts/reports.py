"""Reports numbers in many ways under torchrun. Each label says what the tests expect of its number."""

import json
import logging
import sys
import time
import warnings
from unittest.mock import patch

import numpy as np
import rich
import torch
import torch.distributed as dist
import torcheval.metrics
from data import BATCH, CLASSES, DATASET, FEATURES, LABELS, ROWS, end_group, model
from network import predict
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score
from torch.utils.data import DataLoader, DistributedSampler, Subset, TensorDataset
from torcheval.metrics.toolkit import sync_and_compute
from torchmetrics.classification import MulticlassF1Score, MulticlassStatScores
from torchmetrics.functional.classification import multiclass_accuracy, multiclass_f1_score
from tqdm import tqdm

import metricbench as mb
from metricbench.audit.events import Built
from metricbench.audit.recording import recorder

print("lr 0.1, label_smoothing 0.05, alpha 0.3")
dist.init_process_group("gloo")
RANK, WORLD = dist.get_rank(), dist.get_world_size()
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(relativeCreated).3f %(message)s")


def say(label, value, form=".6f"):
    if RANK == 0:
        print(f"{label} {value:{form}}")


def exact(dataset=DATASET):
    return DataLoader(dataset, BATCH, sampler=range(RANK, len(dataset), WORLD))


def padded(dataset=DATASET, **options):
    return DataLoader(dataset, BATCH, sampler=DistributedSampler(dataset, shuffle=False, **options))


def feed(metric, loader):
    for features, labels in loader:
        metric.update(model(features), labels)
    return metric


def summed(value):
    dist.all_reduce(value := torch.as_tensor(value).clone())
    return value


def gathered(rows):
    parts = [None] * WORLD
    dist.all_gather_object(parts, rows)
    return [row for part in parts for row in part]


# One metric serves every case, since each further one is also saved and looked up in the catalogue.
f1 = MulticlassF1Score(CLASSES)
local = mb.fuse(MulticlassF1Score(CLASSES, sync_on_compute=False))


def train(metric):
    weight = torch.nn.Parameter(torch.zeros(()))
    optimizer = torch.optim.SGD([weight], 0.0)
    for features, labels in DataLoader(Subset(DATASET, range(RANK, 22, WORLD)), BATCH, drop_last=True):
        (loss := weight + features.mean()).backward()
        optimizer.step()
        metric.update(model(features), labels)
        say("loss", loss.item())


train(training := MulticlassF1Score(CLASSES))  # training
say("score", value := training.compute())

started, hits = time.time(), 0
for step, (features, labels) in enumerate(bar := tqdm(exact(), mininterval=0)):
    hits += (model(features).argmax(1) == labels).sum()
    bar.set_postfix(hits=hits.item() / 3)
    say(f"Test: [{step}/5] Acc@1", hits / 3)
    print(f"\racc {hits / 7:.3f}", end="")
print()
accuracy = summed(hits).item() / ROWS
say("by_hand", accuracy)
say("f1", value)  # The training metric again.
warnings.warn("accuracy 0.125 is low", stacklevel=1)
if RANK == 0:
    print(f"{ROWS} rows in {time.time() - started:.2f} s, 91.5 img/s, max mem: 12.5")
    logging.info("logged_by_hand %.4f", accuracy)
    rich.print({"rich_by_hand": accuracy})
    sys.stdout.write(json.dumps({"json_by_hand": accuracy, "train_loss": 0.5, "epoch": 3}) + "\n")

say("computed_percent", 100 * feed(f1, exact()).compute(), ".1f")
say("other_set_unreset", feed(f1, exact(Subset(DATASET, range(20)))).compute())
f1.reset()

train(f1)
say("val_with_both_stages", feed(f1, exact()).compute())
f1.reset()

for features, labels in exact():
    f1.reset()
    f1.update(model(features), labels)
say("reset_in_loop", f1.compute())
f1.reset()

for features, labels in exact():  # noqa: B007
    pass
f1.update(model(features), labels)
say("updated_after_loop", f1.compute())
f1.reset()

for _ in range(2):
    feed(f1, padded(drop_last=True))
    if RANK == WORLD - 1:
        feed(f1, DataLoader(Subset(DATASET, [ROWS - 1]), BATCH))
    say("with_leftovers", f1.compute())
    f1.reset()

for features, labels in exact(TensorDataset(FEATURES, LABELS.where(torch.arange(ROWS) < ROWS - 1, -1))):
    f1.update(model(features)[labels >= 0], labels[labels >= 0])
say("filtered", f1.compute())
f1.reset()

say("train_f1", feed(training, padded(Subset(DATASET, range(21)), drop_last=True)).compute())

for step, (features, labels) in enumerate(loader := exact()):
    f1.update(model(features), labels)
    if step == len(loader) - 1:
        say("in_the_last_turn", f1.compute())
f1.reset()

values = [f1(model(features), labels) for features, labels in exact()]
say("forward_mean", summed(torch.stack(values).mean()) / WORLD)
f1.reset()

f1_values, weighted = [], 0
for features, labels in exact():
    f1_values.append(multiclass_f1_score(model(features), labels, CLASSES).item())
    weighted += len(labels) * multiclass_accuracy(model(features), labels, CLASSES, average="micro")
say("function_mean", np.mean(f1_values))
say("function_weighted", summed(weighted) / ROWS)

for label, loader in (("sklearn_exact", exact()), ("sklearn_padded", padded())):
    rows = [
        row for features, labels in loader for row in zip(labels, predict(features).argmax(1), strict=True)
    ]
    true, predicted = np.array(gathered(rows)).T
    say(label, f1_score(true, predicted, average="macro"))

batches = [model(features).argmax(1) for (features,) in exact(TensorDataset(FEATURES))]
say("unpaired", accuracy_score(LABELS, gathered(torch.cat(batches).tolist())))

# The batches hold the labels too. In the dataset's order, those fit only predictions that are joined in turn.
by_rank = torch.stack(gathered([row for features, _ in exact() for row in predict(features)]))
in_turn = by_rank[torch.tensor(gathered(list(range(RANK, ROWS, WORLD)))).argsort()]
say("sklearn_in_turn", f1_score(LABELS, in_turn.argmax(1), average="macro"))
say("probability_in_turn", roc_auc_score(LABELS > 1, in_turn[:, -1].sigmoid()))
say("torcheval_in_turn", torcheval.metrics.functional.multiclass_accuracy(in_turn, LABELS))
say("sklearn_by_rank", f1_score(LABELS, by_rank.argmax(1), average="macro"))
say("reshaped_by_rank", roc_auc_score(LABELS > 1, by_rank.square().sum(1)))
local.update(by_rank.softmax(1), LABELS)
say("metric_by_rank", local.compute())
local.reset()

normalised = torch.nn.Sequential(torch.nn.BatchNorm1d(6))
for features, labels in exact():
    f1.update(model(normalised(features).detach()), labels)
say("never_in_eval_mode", f1.compute())
f1.reset()

normalised.eval()  # Each rank has now kept the statistics of its own rows.
for features, labels in exact():
    local.update(model(normalised(features).detach()), labels)
local.compute()
states = [summed(state) for state in (local.tp, local.fp, local.fn)]
say("merged_from_two_models", (2 * states[0] / (2 * states[0] + states[1] + states[2])).mean())
local.reset()

both = torcheval.metrics.MulticlassAccuracy()
for label in ("own_in_place_of_merged", "own_beside_merged"):
    own, merged = feed(both.reset(), exact()).compute(), sync_and_compute(both)
    say(label, own)
say("synced", merged)

perfect = feed(f1, exact(TensorDataset(FEATURES, model(FEATURES).argmax(1)))).compute()
say("perfect_f1", perfect)
say("coinciding_recall", 1.0)
f1.reset()

say("mean_of_ranks", summed(feed(local, exact()).compute()) / WORLD)
local.reset()
say("one_rank", feed(local, exact()).compute())

scores = MulticlassStatScores(CLASSES, average="micro", sync_on_compute=False)  # by hand
counts = feed(scores, exact()).compute()
say("merged_hits", summed(counts)[0], ".3f")
say("merged_ratio", summed(counts)[2] / ROWS)


class Off:
    """A sum whose merging makes it a little too large. It multiplies matrices, which GPUs round."""

    def __init__(self, result):
        self.result, self.totals = result, torch.zeros(2, dtype=torch.float64)

    def update(self, scores, labels):
        hits = (scores.argmax(1) == labels).double()
        self.totals += torch.stack([hits, torch.ones_like(hits)]) @ torch.ones_like(hits)

    def compute(self):
        (hits, rows), extra = summed(self.totals), dist.get_world_size() - 1
        return (
            (100 * hits + extra).long() if self.result == "count" else hits / rows * (1 + extra * self.result)
        )


off = mb.audited(Off(0.01))  # bfloat16
for features, labels in exact():
    off.update(model(features).bfloat16(), labels)
off.compute()

with patch.object(recorder, "Built", lambda *fields: Built(*fields[:3], "a stand-in", fields[4])):
    feed(mb.audited(Off("count")), exact()).compute()  # a count on a GPU
    feed(mb.audited(Off(0.001)), exact()).compute()  # a ratio on a GPU


class NeverReset:
    """Refuses to be replayed more often than a linear replay of its 60 epochs needs."""

    def __init__(self):
        self.rows = torch.tensor(0)

    def update(self, scores, labels):
        vars(sys)["updates"] = vars(sys).get("updates", 0) + 1
        assert sys.updates < 60 * 40
        self.rows += len(labels)

    def compute(self):
        return summed(self.rows)


never_reset = mb.audited(NeverReset())  # never reset
for _ in range(60):
    feed(never_reset, exact(Subset(DATASET, range(8)))).compute()
end_group()
