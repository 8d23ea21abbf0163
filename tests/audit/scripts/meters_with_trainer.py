"""Hand-written meters under Accelerate, and the transformers Trainer's own loss, for `accelerate launch`."""

import torch
from accelerate import Accelerator
from data import FEATURES, LABELS
from network import model
from torch.utils.data import DataLoader, TensorDataset
from transformers import Trainer, TrainingArguments

cross_entropy = torch.nn.functional.cross_entropy


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = model

    def forward(self, features, labels):
        return {"loss": cross_entropy(self.net(features), labels)}


arguments = TrainingArguments(
    "out", per_device_eval_batch_size=8, use_cpu=True, report_to=[], disable_tqdm=True
)
trainer = Trainer(Classifier(), arguments)
# Where labels are ignored, a batch's loss is a mean over fewer rows than it is weighed by.
masked = LABELS.masked_fill(torch.arange(len(LABELS)) % 5 < 2, -100)
for name, labels in (("whole", LABELS[:32]), ("masked", masked[:32]), ("filled", LABELS)):
    rows = [{"features": x, "labels": y} for x, y in zip(FEATURES, labels, strict=False)]
    trainer.evaluate(rows, metric_key_prefix=name)

accelerator = Accelerator(cpu=True)
loader = accelerator.prepare(DataLoader(TensorDataset(FEATURES, LABELS), 8))
with torch.no_grad():
    for name, gather in (("trimmed", accelerator.gather_for_metrics), ("padded", accelerator.gather)):
        losses = [gather(cross_entropy(model(x), y, reduction="none")) for x, y in loader]
        accelerator.print(f"{name} loss {torch.cat(losses).mean():.5f}")
accelerator.end_training()
