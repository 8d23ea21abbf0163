"""How a classifier's output becomes each kind of metric input."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..inputs.batch import Batch

Readout = Callable[[Tensor, Tensor], Batch]
"""From logits and labels to the arguments of `update()`."""


def readout(kind: str, num_classes: int, device: torch.device) -> Readout:
    """Logits keep the type that autocast gave them; what is derived from them is float32, as losses are."""
    classes = torch.arange(num_classes, device=device)
    odd = (classes % 2).float()
    # Counted from 1, since some regression metrics divide by the target.
    ordinal = classes.float() + 1
    class_weights = 1 + ordinal / num_classes

    def probabilities(logits: Tensor) -> Tensor:
        return logits.softmax(1, dtype=torch.float32)

    readouts: dict[str, Readout] = {
        "classification": lambda logits, labels: (logits, labels),
        "probabilities": lambda logits, labels: (probabilities(logits),),
        "ranking": lambda logits, labels: ((probabilities(logits) @ odd).clamp_(0, 1), labels % 2),
        "regression": lambda logits, labels: (probabilities(logits) @ ordinal, ordinal[labels]),
        "weighted": lambda logits, labels: (
            cross_entropy(logits.float(), labels, reduction="none"),
            class_weights[labels],
        ),
    }
    return readouts[kind]
