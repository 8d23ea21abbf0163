"""The states that a batch adds to a metric, in NumPy. A state that is left out stays 0."""

from functools import partial

import numpy as np
import torch

from metricbench.catalog.references.similarity import by_image
from metricbench.plugins import registry


def numbers(tensor):
    return tensor.double().numpy()


def expected(metric, batches, params):
    params = registry.find_definition(metric).resolve(params)
    with np.errstate(all="ignore"):
        each = [BY_METRIC[metric](*batch, params) for batch in batches if batch[0].numel()]
        return {name: sum(one[name] for one in each) for name in each[0]}


def _kept_rows(preds, target, params, class_dim):
    """Scores as (N, C), or predicted labels as (N, 1), and labels as (N,), without the ignored rows."""
    preds, target = numbers(preds), numbers(target).reshape(-1)
    if preds.size > target.size:
        preds = np.moveaxis(preds, class_dim, -1)
    kept = target != params.get("ignore_index")
    return preds.reshape(len(target), -1)[kept], target[kept].astype(int)


def _classes(count, preds, target, params, class_dim=1):
    preds, target = _kept_rows(preds, target, params, class_dim)
    predicted = preds.argmax(1) if preds.shape[1] > 1 else preds[:, 0].astype(int)
    return {"rows": len(target), **count(preds, predicted, target, params)}


def _hits(scores, predicted, target, params):
    return {"hits": (predicted == target).sum()}


def _top_k_hits(scores, predicted, target, params):
    # NaN first, then by falling score, and a stable sort leaves equals in the order of their classes.
    order = np.lexsort((np.where(np.isnan(scores), 0, -scores), ~np.isnan(scores)))
    return {"hits": (order[:, : params["k"]] == target[:, None]).sum()}


def _class_counts(scores, predicted, target, params):
    labels = {"hits": target[predicted == target], "predicted": predicted, "actual": target}
    return {name: np.bincount(some, minlength=params["num_classes"]) for name, some in labels.items()}


def _confusion(scores, predicted, target, params):
    classes = params["num_classes"]
    return {"matrix": np.bincount(target * classes + predicted, minlength=classes**2).reshape(classes, -1)}


def _calibration(scores, predicted, target, params):
    confidence, count = scores.max(1), params["bins"]
    bins = np.nan_to_num(np.ceil(confidence * count)).clip(1, count).astype(int) - 1
    return {
        "hits": np.bincount(bins[predicted == target], minlength=count),
        "confidence": np.bincount(bins, confidence, minlength=count),
        "bad_scores": ((scores < 0) | (scores > 1)).sum(),
    }


def _log_loss(logits, predicted, target, params):
    shifted = logits - logits.max(1, keepdims=True)
    return {"total": (np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(target)), target]).sum()}


def _binary_rows(preds, target, params):
    """The scores, in the type that they are compared in, and which rows are kept and which are positive."""
    narrow = preds.dtype in (torch.float32, torch.float16, torch.bfloat16)
    scores, target = numbers(preds).astype(np.float32 if narrow else np.float64), numbers(target)
    target = target.reshape(scores.shape)
    return scores, target != params.get("ignore_index"), target == 1


def _positives(preds, target, params, axis=None):
    scores, kept, actual = _binary_rows(preds, target, params)
    predicted = kept & (scores > scores.dtype.type(params["threshold"]))
    marks = {"hits": predicted & actual, "predicted": predicted, "actual": actual}
    return {"rows": kept.sum(), **{name: some.sum(axis) for name, some in marks.items()}}


def _score_bins(preds, target, params):
    scores, kept, actual = _binary_rows(preds, target, params)
    count = params["thresholds"]
    edges = (np.arange(count) / (count - 1)).astype(scores.dtype)
    bins = np.searchsorted(edges, np.nan_to_num(scores), side="right") - 1
    counts = np.array([np.bincount(bins[some], minlength=count) for some in (kept & ~actual, actual)])
    return {"rows": kept.sum(), "counts": counts, "nans": np.isnan(scores[kept]).sum()}


def _pixel_errors(preds, target, params):
    found, true = numbers(preds).ravel(), numbers(target).ravel()
    of_bytes = preds.dtype == target.dtype == torch.uint8
    return {
        "rows": len(true),
        "total": np.square(found - true).sum(),
        "outside": 0 if of_bytes else ((true < -0.5) | (true > 1.5)).sum(),
        "byte_pixels": len(true) if of_bytes else 0,
    }


def _windows(preds, target, params):
    of_bytes = preds.dtype == target.dtype == torch.uint8
    images = (one.numpy() if of_bytes else numbers(one) for one in (preds, target))
    totals, true = by_image(*images, **params), numbers(target)
    return {
        "rows": len(true),
        "total": totals[params["border"]],
        "squared_error": 0.0 if of_bytes else totals["squared"],
        "outside": 0 if of_bytes else ((true < -0.5) | (true > 1.5)).sum(),
        "byte_images": totals["bytes"],
    }


BY_METRIC = {
    "accuracy": partial(_classes, _hits),
    "top_k_accuracy": partial(_classes, _top_k_hits),
    "f1": partial(_classes, _class_counts),
    "iou": partial(_classes, _class_counts),
    "confusion_matrix": partial(_classes, _confusion),
    "calibration_error": partial(_classes, _calibration),
    "token_accuracy": partial(_classes, _hits, class_dim=-1),
    "perplexity": partial(_classes, _log_loss, class_dim=-1),
    "binary_f1": _positives,
    "multilabel_f1": partial(_positives, axis=0),
    "binned_roc_auc": _score_bins,
    "psnr": _pixel_errors,
    "ssim": _windows,
}
