"""Draws small seeded batches in the formats that the libraries' metric classes take."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

BATCHES = 4
ROWS = 12
CLASSES = 3
WORDS = (
    "a",
    "I",
    "we",
    "go",
    "to",
    "up",
    "on",
    "by",
    "my",
    "sea",
)  # Short, as some classes loop over letters.

Pair = tuple[Tensor, Tensor]


class BatchMaker:
    """Draws batch number `index`. A later batch has larger values and worse predictions than an earlier."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.error = 0.15 * (index + 1)
        self.generator = torch.Generator().manual_seed(index)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator)

    def integers(self, count: int, *shape: int) -> Tensor:
        """Draw from range(count). Every value occurs if there is room, so no batch lacks a class."""
        size = torch.Size(shape).numel()
        values = torch.randint(count, (size,), generator=self.generator)
        values[:count] = torch.arange(count)[:size]
        return values[torch.randperm(size, generator=self.generator)].view(shape)

    def values(self, *shape: int) -> Pair:
        """Draw positive predictions and targets."""
        target = 0.5 + (1 + self.index) * self.uniform(ROWS, *shape)
        return target * (1 + self.error * (2 * self.uniform(ROWS, *shape) - 0.8)), target

    def binary(self, *shape: int) -> Pair:
        """Draw scores between 0 and 1, and labels that are 0 or 1."""
        target = self.integers(2, ROWS, *shape)
        return torch.lerp(target.float(), self.uniform(ROWS, *shape), 0.65 + self.error / 2), target

    def multiclass(self, *shape: int, classes: int = CLASSES) -> Pair:
        """Draw labels, and probabilities with the classes in their last dimension."""
        target = self.integers(classes, ROWS, *shape)
        noise = 4 * self.uniform(ROWS, *shape, classes)
        return (one_hot(target) * (2.5 - 4 * self.error) + noise).softmax(-1), target

    def labels(self, *shape: int) -> Pair:
        """Draw predicted and true class labels."""
        scores, target = self.multiclass(*shape)
        return scores.argmax(-1), target

    def logits(self, class_dim: int) -> Pair:
        """Draw logits and labels for sequences of 5 tokens."""
        scores, target = self.multiclass(5)
        return scores.log().movedim(-1, class_dim).contiguous(), target

    def maps(self) -> Tensor:
        """Draw predicted and true label maps as one tensor. Each map holds every class."""
        maps = torch.stack(self.labels(3, CLASSES))[:, : ROWS // 2]
        maps[:, :, 0] = torch.arange(CLASSES)
        return maps

    def masks(self) -> tuple[Tensor, ...]:
        """Draw one-hot segmentation masks of shape (N, C, H, W)."""
        return tuple(one_hot(part).movedim(-1, 1).contiguous() for part in self.maps())

    def segments(self) -> tuple[Tensor, ...]:
        """Draw panoptic maps, which hold a category and an instance for each pixel."""
        return tuple(torch.stack([part, torch.zeros_like(part)], -1) for part in self.maps())

    def clusters(self) -> Pair:
        """Draw points and their cluster labels."""
        labels = self.integers(CLASSES, ROWS)
        return labels[:, None] + 4 * self.error * self.uniform(ROWS, 2), labels

    def images(self, channels: int = 3, side: int = 12) -> Pair:
        """Draw distorted and true images with pixels between 0 and 1."""
        target, noise = self.uniform(2, ROWS // 2, channels, side, side)
        return torch.lerp(target, noise, self.error), target

    def tinted(self) -> Tensor:
        """Draw images whose channels differ in brightness."""
        return self.images()[0] * self.uniform(ROWS // 2, 3, 1, 1) ** (1 / (1 + self.index))

    def pansharpened(self) -> tuple[Tensor, dict[str, Tensor]]:
        """Draw fused images, and the multispectral and panchromatic images that they were made from."""
        preds, pan = self.images(2, 24)
        small, small_pan = self.images(2)
        return preds, {"ms": small, "pan": pan, "pan_lr": small_pan}

    def boxes(self, key: str) -> tuple[list[dict[str, Tensor]], list[dict[str, Tensor]]]:
        """Draw detected and true objects, 1 to 3 an image, with their corners under `key`."""
        preds, target = [], []
        for row in range(ROWS // 2):
            count = 1 + row % 3
            corners = 40 * self.uniform(count, 4) + torch.tensor([0, 0, 60, 60])
            labels = self.integers(CLASSES, count)
            moved = corners + 30 * self.error * self.uniform(count, 4)
            preds.append({key: moved, "labels": labels, "scores": self.uniform(count)})
            target.append({key: corners, "labels": labels})
        return preds, target

    def sentences(self, *, tokens: bool = False, nested: bool = False) -> tuple[list[Any], list[Any]]:
        """Draw predicted and true sentences, as strings or `tokens`. `nested` wraps true ones in lists."""
        preds, target = [], []
        for row in range(ROWS // 2):
            true = [WORDS[word] for word in self.integers(len(WORDS), 20)[: 5 + row % 2]]
            said = [word if self.uniform() > self.error / 2 else "it" for word in true[row % 2 :]]
            reference = true if tokens else " ".join(true)
            preds.append(said if tokens else " ".join(said))
            target.append([reference] if nested else reference)
        return preds, target

    def answers(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """Draw answers in SQuAD's format. Each question has an id of its own."""
        preds, target = [], []
        for row, (said, true) in enumerate(zip(*self.sentences(), strict=True)):
            question = f"{self.index}-{row}"
            preds.append({"id": question, "prediction_text": said})
            target.append({"id": question, "answers": {"text": [true], "answer_start": [0]}})
        return preds, target
