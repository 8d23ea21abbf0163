from accelerate import Accelerator
from data import BATCH, CLASSES, DATASET, end_group, model
from torch.utils.data import DataLoader
from torchmetrics.classification import MulticlassAccuracy, MulticlassConfusionMatrix

accelerator = Accelerator(cpu=True)
loader = accelerator.prepare(DataLoader(DATASET, BATCH))
once = MulticlassConfusionMatrix(CLASSES, sync_on_compute=False)  # sound: gathered
twice = MulticlassConfusionMatrix(CLASSES)  # faulty: gathered and synced
local = MulticlassAccuracy(CLASSES, average="micro")  # faulty: not gathered
padded = MulticlassAccuracy(CLASSES, average="micro", sync_on_compute=False)  # faulty: plain gather
for features, labels in loader:
    scores = model(features)
    everyone = accelerator.gather_for_metrics((scores, labels))
    once.update(*everyone)
    twice.update(*everyone)
    local.update(scores, labels)
    padded.update(*accelerator.gather((scores, labels)))
accelerator.print([metric.compute() for metric in (once, twice, local, padded)])
end_group()
