"""Wraps the fastest shipped implementation on a device as a `torchmetrics.Metric`. `mb.module` makes one.

    iou = mb.module("iou", num_classes=19, ignore_index=255).to(device)
    iou.update(logits, labels)

metric.py has the class, operator.py its update under `torch.compile`, and engine.py its link to ignite.
"""
