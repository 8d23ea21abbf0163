"""Seeded inputs, and the ways to lay them out in memory."""

import mmap
import sys

import numpy as np
import torch

from metricbench.plugins import registry

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
# A metric for each kernel.
OF_CLASSES = ("accuracy", "top_k_accuracy", "f1", "confusion_matrix")
OF_PAIRS = (
    "mse",
    "mae",
    "mean_normalized_bias",
    "fractional_bias",
    "wave_hedges_distance",
    "max_absolute_error",
    "r2",
    "pearson",
    "mean",
)


def params_of(metric, classes):
    if metric in OF_PAIRS:
        return {}
    return {"num_classes": classes, **({"k": min(3, classes)} if metric == "top_k_accuracy" else {})}


def draw(metric, rows, classes=None, dtype=torch.float32):
    kind = registry.find_definition(metric).kind
    columns = map(torch.from_numpy, kind.draw(np.random.default_rng(rows), rows, {"num_classes": classes}))
    return [column.to(dtype) if column.is_floating_point() else column for column in columns]


def awkward_scores(rows, classes, dtype):
    """Rows that tie at the top, a quarter of them with NaNs or infinities; labels that often join the tie."""
    rng = np.random.default_rng(classes)
    scores = -rng.integers(1, 4, (rows, classes)).astype(float)
    labels = rng.integers(classes, size=rows)
    tops = ([0.0, -0.0], [1.0], [np.inf], [np.nan], [np.inf, -np.inf], [np.nan, np.inf, -np.nan])
    for row in range(rows):
        places = rng.choice([0, classes - 1, labels[row], labels[row], *rng.integers(classes, size=3)], 3)
        scores[row, places] = rng.choice(tops[rng.integers(6 if row >= 3 * rows // 4 else 3)], 3)
    scores[1], scores[2], scores[-1] = -np.inf, 7.0, np.nan
    return [torch.from_numpy(scores).to(dtype), torch.from_numpy(labels)]


def _within(tensor, shape, view):
    """The tensor's values in a view of a larger one, whose other values would spoil any result."""
    inside = view(tensor.new_full(shape, 30_000 if tensor.itemsize > 1 else 100))
    return inside.copy_(tensor.view(inside.shape))


def misaligned(tensor):
    return _within(tensor, (tensor.numel() + 1,), lambda whole: whole[1:].view(tensor.shape))


def every_other_row(tensor):
    return _within(tensor, (2 * len(tensor), *tensor.shape[1:]), lambda whole: whole[::2])


def every_third_value(tensor):
    return _within(tensor, (*tensor.shape, 3), lambda whole: whole[..., 1])


def padded(tensor):
    if tensor.ndim == 1:
        return _within(tensor, (len(tensor), 2), lambda whole: whole[:, :1])
    return _within(tensor, (len(tensor), tensor.shape[1] + 1), lambda whole: whole[:, :-1])


def transposed(tensor):
    return tensor.t().contiguous().t()


def repeated(tensor):
    return tensor[:1].clone().expand(tensor.shape)


LAYOUTS = (misaligned, every_other_row, every_third_value, padded, transposed, repeated)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def reversed_dims(tensor):
    order = tuple(reversed(range(tensor.ndim)))
    return tensor.permute(order).contiguous().permute(order)


def cropped(tensor):
    """No two of its dimensions can be merged."""
    inside = tuple(slice(1, None) for _ in tensor.shape)
    return _within(tensor, [size + 1 for size in tensor.shape], lambda whole: whole[inside])


MAP_LAYOUTS = (torch.clone, channels_last, cropped, misaligned, every_third_value, reversed_dims, repeated)


def random(*shape, dtype=torch.float32):
    """Values from 0 to 1."""
    return torch.from_numpy(np.random.default_rng(shape).random(shape)).to(dtype)


def random_labels(*shape, classes=2, ignored=None):
    """A quarter of them are `ignored`, if that is given."""
    rng = np.random.default_rng([classes, *shape])
    labels = rng.integers(classes, size=shape)
    return torch.from_numpy(
        labels if ignored is None else np.where(rng.random(shape) < 0.25, ignored, labels)
    )


def odd_bools(*shape):
    """Bools whose true bytes are 1, 2, 128 or 255, and the same as 0 and 1 in uint8."""
    choice = random_labels(*shape, classes=8)
    held = torch.tensor([0, 0, 0, 0, 1, 2, 128, 255], dtype=torch.uint8)[choice]
    return held.view(torch.bool), (choice > 3).byte()


def as_map(rows, *shape):
    """Lays scores or labels out as contiguous (N, C, ...) or (N, ...) maps, for a `shape` of (N, ...)."""
    return rows.view(shape) if rows.ndim == 1 else rows.view(*shape, -1).movedim(-1, 1).contiguous()


def far_apart(values):
    """The rows of `values`, the last over 2**32 elements from the first, with untouched memory between."""
    stride = 2**32 // (len(values) - 1) + 16
    size = len(values) * stride * values.itemsize
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | no_reserve)
    whole = torch.frombuffer(memory, dtype=values.dtype)
    return whole.as_strided(values.shape, (stride, 1)[: values.ndim]).copy_(values)
