"""The transformers Trainer and loops under Accelerate, in one job of `accelerate launch`."""

import numpy as np
import torch
from accelerate import Accelerator
from data import BATCH, CLASSES, DATASET, FEATURES, LABELS
from network import model, predict
from sklearn.metrics import accuracy_score, f1_score
from torch.utils.data import DataLoader, Subset
from torch.utils.tensorboard import SummaryWriter
from torchmetrics.classification import MulticlassAccuracy, MulticlassConfusionMatrix
from transformers import Trainer, TrainingArguments

cross_entropy = torch.nn.functional.cross_entropy


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = model

    def forward(self, features, labels):
        logits = self.net(features)
        return {"loss": cross_entropy(logits, labels), "logits": logits}


def rows_with(labels):
    return [{"features": x, "labels": y} for x, y in zip(FEATURES, labels, strict=False)]


def compute_metrics(outputs):
    true, predicted = outputs.label_ids, outputs.predictions.argmax(1)
    of_fewer = f1_score(true[:-1], predicted[:-1], average="macro")
    return {"accuracy": accuracy_score(true, predicted), "f1_of_fewer": of_fewer}


def with_the_trainer():
    arguments = TrainingArguments(
        "out",
        per_device_eval_batch_size=8,
        max_steps=2,
        logging_steps=1,
        learning_rate=0.0,  # So the weights are the same in every run.
        save_strategy="no",
        use_cpu=True,
        report_to=[],
    )
    rows = rows_with(LABELS)
    trainer = Trainer(Classifier(), arguments, None, rows, rows, compute_metrics=compute_metrics)
    trainer.train()
    numbers = trainer.evaluate()
    if trainer.is_world_process_zero():
        with SummaryWriter("board") as writer:
            writer.add_scalar("Accuracy/test", torch.tensor(numbers["eval_accuracy"]), 1)
            writer.add_scalars("Loss", {"train": 0.5, "test": numbers["eval_loss"]}, 1)
            writer.add_scalar("lr", 0.1, 1)
    trainer.compute_metrics = None
    # Where labels are ignored, a batch's loss is a mean over fewer rows than it is weighed by.
    masked = LABELS.masked_fill(torch.arange(len(LABELS)) % 5 < 2, -100)
    for name, labels in (("whole", LABELS[:32]), ("masked", masked[:32])):
        trainer.evaluate(rows_with(labels), metric_key_prefix=name)


def with_meters(accelerator):
    loader = accelerator.prepare(DataLoader(DATASET, 8))
    for name, gather in (("trimmed", accelerator.gather_for_metrics), ("padded", accelerator.gather)):
        losses = [gather(cross_entropy(predict(x), y, reduction="none")) for x, y in loader]
        accelerator.print(f"{name} loss {torch.cat(losses).mean():.5f}")
    full = accelerator.prepare(DataLoader(Subset(DATASET, range(32)), 8))
    means = [accelerator.gather(cross_entropy(predict(x), y)).sum() for x, y in full]
    accelerator.print(f"sum of means loss {sum(means) / 32:.5f}")


def with_metrics(accelerator):
    loader = accelerator.prepare(DataLoader(DATASET, BATCH))
    once = MulticlassConfusionMatrix(CLASSES, sync_on_compute=False)  # sound: gathered
    twice = MulticlassConfusionMatrix(CLASSES)  # faulty: gathered and synced
    local = MulticlassAccuracy(CLASSES, average="micro")  # faulty: not gathered
    padded = MulticlassAccuracy(CLASSES, average="micro", sync_on_compute=False)  # faulty: plain gather
    values = []
    for features, labels in loader:
        scores = predict(features)
        everyone = accelerator.gather_for_metrics((scores, labels))
        once.update(*everyone)
        twice.update(*everyone)
        local.update(scores, labels)
        padded.update(*accelerator.gather((scores, labels)))
        values.append(f1_score(everyone[1], everyone[0].argmax(1), average="macro"))
        accelerator.print(f"so far {np.mean(values):.4f}")
    accelerator.print(f"mean_f1 {np.mean(values):.4f}")
    for metric in (once, twice, local, padded):
        metric.compute()


with_the_trainer()
with_meters(accelerator := Accelerator(cpu=True))
with_metrics(accelerator)
accelerator.end_training()
