"""A real Lightning Trainer at 2 ranks, which logs a module, is stopped, and resumes from its checkpoint."""

import os

import pytest
import torch
from sklearn.metrics import accuracy_score, f1_score


def train(rank, folder):
    """Run in a rank of an existing group, which Lightning then joins, as it does under torchrun."""
    os.environ.update(TORCHELASTIC_RUN_ID="test", GROUP_RANK="0", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    import lightning

    import metricbench as mb

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 4)
            self.accuracy, self.f1 = mb.module("accuracy", num_classes=4), mb.module("f1", num_classes=4)
            self.seen = {"train": [], "val": []}

        def step(self, stage, batch):
            logits = self.layer(batch[0])
            self.seen[stage] += zip(batch[1].tolist(), logits.argmax(1).tolist(), strict=True)
            return logits

        def training_step(self, batch):
            logits = self.step("train", batch)
            self.accuracy(logits, batch[1])
            self.log("accuracy", self.accuracy, on_step=True, on_epoch=True)
            return torch.nn.functional.cross_entropy(logits, batch[1])

        def validation_step(self, batch):
            self.f1.update(self.step("val", batch), batch[1])
            self.log("f1", self.f1)

        def on_train_epoch_start(self):
            self.seen = {"train": [], "val": []}

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.2)

    def loader(rows):
        features = torch.randn(rows, 4)
        labels = (features + torch.randn(rows, 4)).argmax(1)
        return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(features, labels), 8)

    torch.manual_seed(0)
    data, checkpoint, found = (loader(100), loader(60)), None, []
    for epochs in (1, 2):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, monitor="f1", mode="max", save_last=True)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", max_epochs=epochs, callbacks=saver, **quiet
        )
        trainer.fit(model := Model(), *data, ckpt_path=checkpoint)
        checkpoint = saver.last_model_path
        logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
        found.append((trainer.global_step, logged, model.seen))
    return found


def test_it_logs_scikit_learns_value_before_and_after_resuming(launcher, tmp_path):
    for steps, ranks in zip((7, 14), zip(*launcher.run(2, train, tmp_path), strict=True), strict=True):
        trained, validated = (
            list(zip(*(row for _, _, seen in ranks for row in seen[stage]), strict=True))
            for stage in ("train", "val")
        )
        assert (len(trained[0]), len(validated[0])) == (100, 60)
        for step, logged, _ in ranks:
            assert step == steps
            assert logged["accuracy_epoch"] == pytest.approx(accuracy_score(*trained))
            assert logged["f1"] == pytest.approx(f1_score(*validated, average="macro"))
