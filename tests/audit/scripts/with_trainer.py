"""The transformers Trainer evaluates a small classifier, and the script writes to TensorBoard."""

import torch
from data import BATCH, FEATURES, LABELS, WEIGHTS, end_group
from sklearn.metrics import accuracy_score, f1_score
from torch.utils.tensorboard import SummaryWriter
from transformers import Trainer, TrainingArguments


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(WEIGHTS.clone())

    def forward(self, features, labels):
        logits = features @ self.weights
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


def compute_metrics(outputs):
    true, predicted = outputs.label_ids, outputs.predictions.argmax(1)
    of_fewer = f1_score(true[:-1], predicted[:-1], average="macro")
    return {"accuracy": accuracy_score(true, predicted), "f1_of_fewer": of_fewer}


rows = [{"features": features, "labels": label} for features, label in zip(FEATURES, LABELS, strict=True)]
arguments = TrainingArguments(
    "out",
    per_device_eval_batch_size=BATCH,
    max_steps=2,
    logging_steps=1,
    learning_rate=0.0,
    save_strategy="no",
    use_cpu=True,
    report_to=[],
)
trainer = Trainer(Classifier(), arguments, None, rows, rows, compute_metrics=compute_metrics)
trainer.train()
numbers = trainer.evaluate()
if trainer.is_world_process_zero():
    with SummaryWriter("board") as writer:
        writer.add_scalar("Accuracy/test", torch.tensor(numbers["eval_accuracy"]), 1)
        writer.add_scalars("Loss", {"train": 0.5, "test": numbers["eval_loss"]}, 1)
        writer.add_scalar("lr", 0.1, 1)
end_group()
