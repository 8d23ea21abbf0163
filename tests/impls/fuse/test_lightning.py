"""A real Lightning Trainer at 2 ranks, with and without `mb.fuse(model)`."""

import os

import torch


def train(rank, folder):
    """Train an epoch plain and one fused, then resume each from the other's checkpoint."""
    os.environ.update(TORCHELASTIC_RUN_ID="test", GROUP_RANK="0", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    import lightning
    import torchmetrics

    import metricbench as mb

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            task = {"task": "multiclass", "num_classes": 4}
            self.layer = torch.nn.Linear(4, 4)
            self.accuracy, self.seen = torchmetrics.Accuracy(**task, top_k=2), torchmetrics.CohenKappa(**task)
            scores = [kind(**task, average="macro") for kind in (torchmetrics.F1Score, torchmetrics.Recall)]
            self.scores = torchmetrics.MetricCollection([*scores, torchmetrics.AUROC(**task, thresholds=9)])
            self.seen.persistent(True)  # It is never reset, so its value shows what the checkpoint held.

        def training_step(self, batch):
            logits = self.layer(batch[0])
            self.accuracy(logits, batch[1])
            self.seen.update(logits, batch[1])
            self.log("accuracy", self.accuracy, on_step=True, on_epoch=True)
            return torch.nn.functional.cross_entropy(logits, batch[1])

        def validation_step(self, batch):
            self.scores.update(self.layer(batch[0]), batch[1])
            self.log_dict(self.scores)

        def on_train_batch_end(self, *_):
            steps.append(float(self.trainer.callback_metrics["accuracy_step"]))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.2)

    def loader(rows):
        features = torch.randn(rows, 4)
        labels = (features + torch.randn(rows, 4)).argmax(1)
        return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(features, labels), 8)

    found = {}
    for epochs, fused in ((1, False), (1, True), (2, False), (2, True)):
        torch.manual_seed(0)
        data, steps, model = (loader(64), loader(48)), [], Model()
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=2,
            strategy="ddp",
            max_epochs=epochs,
            enable_checkpointing=False,
            **quiet,
        )
        others = folder / f"{not fused}.ckpt" if epochs == 2 else None
        trainer.fit(mb.fuse(model, strict=True) if fused else model, *data, ckpt_path=others)
        if epochs == 1:
            trainer.save_checkpoint(folder / f"{fused}.ckpt")
        logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
        found[epochs, fused] = steps, logged, model.seen.confmat.tolist()
        assert repr(model).count("fused by") == (5 if fused else 0)
    return found


def test_lightning_logs_the_same_values_and_resumes_from_the_others_checkpoint(launcher, tmp_path):
    for found in launcher.run(2, train, tmp_path):
        for epochs in (1, 2):
            steps, logged, matrix = found[epochs, True]
            assert (steps, logged, matrix) == found[epochs, False]
            assert (len(steps), len(logged), sum(map(sum, matrix))) == (4, 6, 32 * epochs)
