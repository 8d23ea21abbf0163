"""Token inputs: a language model's (B, T, V) logits, and (B, T) labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import UsageError
from .classification import ClassificationInputs
from .kind import Array, Change, Columns, InputKind, Params, Perturbations, Readout, Shape, Tensor
from .saved import SavedColumn

_LARGEST_FACTOR, _LARGEST_GAP = 8, 60
"""These keep the mean loss below 88, past which a perplexity does not fit in a float32."""


class TokenInputs(ClassificationInputs):
    name = "tokens"
    class_axis = -1
    usual_shape = (32,)
    saved_forms = (("class scores",), ("class probabilities",))
    class_names = False

    def row_names(self, dims: tuple[int, ...]) -> tuple[str, str]:
        return ("sequence", "token") if len(dims) == 1 else ("row", "")

    def by_position(self, columns: Sequence[Any]) -> tuple[tuple[Any, ...], int]:
        logits, target = columns
        if logits.shape[:-1] != target.shape:
            raise UsageError(
                f"preds has shape {tuple(logits.shape)} and target has {tuple(target.shape)}, "
                "but the logits must have shape (B, T, V) and the labels (B, T)"
            )
        return (logits, target), target.ndim

    def fold(self, columns: Sequence[Array], shape: Shape) -> Columns:
        return InputKind.fold(self, columns, shape)

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        self.by_position([column.values for column in columns])
        logits = columns[0].per_class(params.get("num_classes"), axis=-1)
        return logits, columns[1].labels(logits.shape[-1], params.get("ignore_index"))

    def readout(self, classes: Tensor) -> Readout:
        """Read a classifier's output as sequences of one token."""
        return lambda logits, labels: (logits[:, None], labels[:, None])

    def scale(self, factor: float) -> Change | None:
        return super().scale(min(factor, _LARGEST_FACTOR))

    def perturbations(self) -> Perturbations:
        found = super().perturbations()
        (far_apart,), (mask_the_worst, _) = found["confident"], found["infinite"]

        def confident(*columns: Array) -> Columns:
            logits, target = far_apart(*columns)
            return np.maximum(logits, logits.max() - _LARGEST_GAP), target

        # exp(100) overflows a float32, and logits of 1000 would leave it too few digits for the loss.
        offset: list[Change] = [lambda logits, target: (logits + 100, target)]
        return found | {"confident": [confident], "offset": offset, "large-scale": [mask_the_worst]}
