import numpy as np
from accelerate import Accelerator
from data import BATCH, CLASSES, DATASET, end_group, model
from sklearn.metrics import f1_score
from torch.utils.data import DataLoader
from torchmetrics.classification import MulticlassAccuracy, MulticlassConfusionMatrix

accelerator = Accelerator(cpu=True)
loader = accelerator.prepare(DataLoader(DATASET, BATCH))
once = MulticlassConfusionMatrix(CLASSES, sync_on_compute=False)  # sound: gathered
twice = MulticlassConfusionMatrix(CLASSES)  # faulty: gathered and synced
local = MulticlassAccuracy(CLASSES, average="micro")  # faulty: not gathered
padded = MulticlassAccuracy(CLASSES, average="micro", sync_on_compute=False)  # faulty: plain gather
values = []
for features, labels in loader:
    scores = model(features)
    everyone = accelerator.gather_for_metrics((scores, labels))
    once.update(*everyone)
    twice.update(*everyone)
    local.update(scores, labels)
    padded.update(*accelerator.gather((scores, labels)))
    values.append(f1_score(everyone[1], everyone[0].argmax(1), average="macro"))
    accelerator.print(f"so far {np.mean(values):.4f}")
accelerator.print(f"mean_f1 {np.mean(values):.4f}")
accelerator.print([metric.compute() for metric in (once, twice, local, padded)])
end_group()
