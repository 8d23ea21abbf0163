"""Inputs that between them reach every CUDA entry. A case is a metric, a batch and parameters."""

import torch

from metricbench.impls.kernels.entries import LABELS, PACKED_PAIRS, PACKED_SCORES

from .batches import FLOATS, OF_CLASSES, OF_PAIRS, draw, params_of, random, random_labels

OF_MAPS = (*OF_CLASSES, "calibration_error")
OF_TOKENS = ("perplexity", "token_accuracy")
OF_SCORES = ("binary_f1", "binned_roc_auc", "multilabel_f1")


def maps(metric, *shape, dtype=torch.float32, labels=torch.int64):
    """Scores of shape (N, C, ...), with a quarter of their labels ignored."""
    batch, classes, *pixels = shape
    target = random_labels(batch, *pixels, classes=classes, ignored=255).to(labels)
    return metric, (random(*shape, dtype=dtype), target), {**params_of(metric, classes), "ignore_index": 255}


def tokens(metric, *shape, dtype=torch.float32):
    """Logits of shape (B, T, V), shifted by one token against their labels."""
    logits = (12 * random(*shape) - 4).to(dtype)
    target = random_labels(*shape[:-1], classes=shape[-1], ignored=-100)[:, 1:]
    target.copy_(torch.where(target % 3 == 0, logits[:, :-1].argmax(-1), target))
    return metric, (logits[:, :-1], target), {}


def scores(metric, *shape, dtype=torch.float32, labels=torch.int64):
    params = {"ignore_index": 9} | ({"num_labels": shape[1]} if metric == "multilabel_f1" else {})
    return metric, (random(*shape, dtype=dtype), random_labels(*shape, ignored=9).to(labels)), params


def images(*shape, dtype=torch.uint8):
    preds, target = ((255 * random(*shape) ** power).to(dtype) for power in (1, 2))
    return "psnr", (preds, target), {"data_range": 255}


def similar_images(*shape, dtype=torch.float32, **params):
    """Images from 0 to 1, or to 255 in an integer type, that are noisier towards their right edge."""
    target = random(*shape, dtype=torch.float64)
    preds = torch.lerp(target, target.flip(-2) ** 2, torch.linspace(0.1, 0.9, shape[-1], dtype=torch.float64))
    top = 1 if dtype.is_floating_point else 255
    return "ssim", tuple((top * one).to(dtype) for one in (preds, target)), params


def drawn(metric, rows, classes=None, dtype=torch.float32):
    return metric, draw(metric, rows, classes, dtype), params_of(metric, classes)


def for_every_entry(rows, values):
    for dtype, labels in zip(FLOATS, LABELS, strict=True):
        for metric in OF_MAPS:
            for shape in ((rows, 8), (rows, 67), (2, 5, 4, 2 * rows)):
                yield maps(metric, *shape, dtype=dtype, labels=labels)
        for classes in (8, 67):
            yield drawn("inception_score", rows, classes, dtype)
        yield tokens("perplexity", 2, rows, 67, dtype=dtype)
        for metric in OF_PAIRS:
            preds, target = draw(metric, values, dtype=dtype)
            yield metric, (preds, target), {}
            if dtype != torch.float32:
                yield metric, (preds, target.float()), {}
    for metric in ("accuracy", "f1", "confusion_matrix"):
        yield metric, (torch.arange(rows) % 4, torch.arange(rows) % 3), {"num_classes": 4}
    for metric in OF_SCORES:
        for dtype, labels in (*PACKED_SCORES, (torch.float64, torch.int16)):
            yield scores(metric, values, 3, dtype=dtype, labels=labels)
    yield similar_images(2, 1, rows, 40)
    yield similar_images(1, 2, 12, rows, dtype=torch.float64, data_range=2, border="reflect")
    yield images(values, 3)
    yield "psnr", images(values, 3)[1], {}
    for types in (*PACKED_PAIRS, (torch.float32, torch.int16)):
        yield "psnr", [(3 * random(values, 3) ** power).to(one) for power, one in enumerate(types, 1)], {}
