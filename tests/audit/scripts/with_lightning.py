"""Lightning starts the ranks itself, by fork and then anew. Its sampler pads 37 rows, and leaves 36 alone.

Usage: with_lightning.py DEVICES
"""

import os
import sys

import lightning
import torch
from data import BATCH, CLASSES, DATASET
from network import model, predict
from torch.utils.data import DataLoader, Subset
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score
from torchmetrics.functional.classification import multiclass_f1_score

DEVICES = int(sys.argv[1])
cross_entropy = torch.nn.functional.cross_entropy


class WithMeters(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = model

    def training_step(self, batch, _):
        self.log("train_loss", loss := cross_entropy(self.net(batch[0]), batch[1]))
        return loss

    def validation_step(self, batch, _):
        loss = cross_entropy(self.net(batch[0]), batch[1])
        self.log_dict({"val_mean_loss": loss, "val_root_loss": loss.sqrt()}, sync_dist=True)

    def test_step(self, batch):
        self.log("test_loss", cross_entropy(self.net(batch[0]), batch[1]), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)  # So the weights are the same in every run.


class WithMetrics(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))
        parts = [MulticlassAccuracy(CLASSES, average="micro"), MulticlassF1Score(CLASSES)]
        self.validation = MetricCollection(parts)  # sound: collection
        self.accuracy = MulticlassAccuracy(CLASSES, average="micro")  # faulty: padded

    def training_step(self, batch):
        self.log("loss", self.unused.sum() + 0.5, on_epoch=True, sync_dist=True)
        return self.unused.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def validation_step(self, batch):
        self.validation.update(predict(batch[0]), batch[1])
        self.log_dict(self.validation)
        self.log("val_f1", multiclass_f1_score(predict(batch[0]), batch[1], CLASSES), sync_dist=True)
        self.log("val_loss", predict(batch[0]).mean(), on_step=True, sync_dist=True)

    def on_validation_epoch_end(self):
        self.print(f"flag {float(self.trainer.sanity_checking)}")

    def test_step(self, batch):
        self.log("batch_accuracy", self.accuracy(predict(batch[0]), batch[1]), sync_dist=True)
        self.log("accuracy", self.accuracy)
        self.log("rows", float(len(batch[1])))


def trainer_with(strategy):
    options = {"accelerator": "cpu", "max_epochs": 2, "logger": False, "enable_checkpointing": False}
    return lightning.Trainer(devices=DEVICES, strategy=strategy if DEVICES > 1 else "auto", **options)


even = Subset(DATASET, range(36))
if "LOCAL_RANK" not in os.environ:  # The rank that "ddp" starts runs this file from its top.
    trainer, module = trainer_with("ddp_fork"), WithMeters()
    trainer.fit(module, DataLoader(DATASET, 8, shuffle=True, drop_last=True), DataLoader(even, 8))
    trainer.test(module, DataLoader(DATASET, 8), verbose=False)
if DEVICES > 1:  # The recording judges these, so the reruns need not.
    trainer, module = trainer_with("ddp"), WithMetrics()
    trainer.fit(module, DataLoader(DATASET, BATCH), DataLoader(even, BATCH))
    trainer.test(module, DataLoader(DATASET, BATCH))
    trainer.test(module, DataLoader(DATASET, BATCH, drop_last=True))
