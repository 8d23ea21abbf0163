"""Values logged through Lightning, which starts its own ranks. Usage: meters_with_lightning.py DEVICES"""

import sys

import lightning
import torch
from data import FEATURES, LABELS
from network import model
from torch.utils.data import DataLoader, TensorDataset

DEVICES = int(sys.argv[1])
cross_entropy = torch.nn.functional.cross_entropy


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = model

    def training_step(self, batch, _):
        self.log("train_loss", loss := cross_entropy(self.net(batch[0]), batch[1]))
        return loss

    def validation_step(self, batch, _):
        loss = cross_entropy(self.net(batch[0]), batch[1])
        self.log_dict({"val_loss": loss, "val_root_loss": loss.sqrt()}, sync_dist=True)

    def test_step(self, batch):
        self.log("test_loss", cross_entropy(self.net(batch[0]), batch[1]), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)  # So the weights are the same in every run.


def loader(rows, **options):
    return DataLoader(TensorDataset(FEATURES[:rows], LABELS[:rows]), 8, **options)


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=DEVICES,
    strategy="ddp_fork" if DEVICES > 1 else "auto",
    max_epochs=2,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(classifier := Classifier(), loader(37, shuffle=True, drop_last=True), loader(36))
trainer.test(classifier, loader(37), verbose=False)
