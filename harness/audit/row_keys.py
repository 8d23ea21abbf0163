"""Reduces each row of a tensor to a few numbers, by which a prediction can be traced to a model's output."""

import numpy as np
import torch
from numpy.typing import NDArray

Keys = NDArray[np.float32]
"""Its dimensions are the rows, and the keys of each."""


def row_keys(tensor: torch.Tensor) -> Keys:
    """Take each row's first and last score, their difference, and the class with the highest score.

    A softmax, a sigmoid, a threshold or an argmax of the tensor rises with one of these. The classes may be
    its second dimension, as for pixels, or its last, as for tokens, so there are keys for both.
    """
    rows = tensor.detach() if tensor.ndim > 1 else tensor.detach()[:, None]
    by_second, by_last, keys = rows, rows, []
    while by_last.ndim > 2:
        by_second, by_last = by_second[..., 0], by_last[:, 0]
    for classes in (by_second, by_last):
        scores = classes.to("cpu", torch.float32).nan_to_num(posinf=1e30, neginf=-1e30).numpy()
        keys += [scores[:, 0], scores[:, -1], scores[:, -1] - scores[:, 0], scores.argmax(1)]
    return np.stack(keys, axis=1).astype(np.float32)
