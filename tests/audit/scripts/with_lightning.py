"""Lightning starts the second rank itself. Its sampler pads 37 rows, and leaves 36 as they are."""

import lightning
import torch
from data import BATCH, CLASSES, DATASET, model
from torch.utils.data import DataLoader, Subset
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score
from torchmetrics.functional.classification import multiclass_f1_score


class Classifier(lightning.LightningModule):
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
        self.validation.update(model(batch[0]), batch[1])
        self.log_dict(self.validation)
        self.log("val_f1", multiclass_f1_score(model(batch[0]), batch[1], CLASSES), sync_dist=True)
        self.log("val_loss", model(batch[0]).mean(), on_step=True, sync_dist=True)

    def on_validation_epoch_end(self):
        self.print(f"flag {float(self.trainer.sanity_checking)}")

    def test_step(self, batch):
        self.log("batch_accuracy", self.accuracy(model(batch[0]), batch[1]), sync_dist=True)
        self.log("accuracy", self.accuracy)
        self.log("rows", float(len(batch[1])))


trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, logger=False, enable_checkpointing=False
)
classifier = Classifier()
trainer.fit(classifier, DataLoader(DATASET, BATCH), DataLoader(Subset(DATASET, range(36)), BATCH))
trainer.test(classifier, DataLoader(DATASET, BATCH))
trainer.test(classifier, DataLoader(DATASET, BATCH, drop_last=True))
