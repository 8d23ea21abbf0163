"""A seeded dataset of random images, labelled so that an untrained classifier is mostly right."""

import numpy as np
import torch
from torch import Tensor

from ..plugins.contract import Context
from ..store import Case
from .models import IMAGE_SHAPE, Classifier
from .shards import LabelledImages, dataset_rows, shard

# Rows share this many distinct images, so that set-up does not grow with the dataset.
_GALLERY_SIZE = 1024
_AGREEMENT = 0.7


class Gallery:
    """Holds random images and the model's prediction for each, and draws datasets from them.

    An untrained network prefers one class for everything, which would verify little of a metric. So this
    shifts the model's bias until each class's mean logit over the images is zero.
    """

    def __init__(self, model: Classifier, case: Case, ctx: Context) -> None:
        assert case.batch_size is not None
        self._case, self._ctx, self._rows = case, ctx, dataset_rows(case, ctx)
        shape = (min(self._rows, _GALLERY_SIZE), *IMAGE_SHAPE)
        pixels = np.random.default_rng(case.seed).integers(256, size=shape, dtype="u1")
        self._images = torch.from_numpy(pixels)
        self._num_classes = model.head.out_features
        self._predicted = _centre_and_classify(model, self._images.to(ctx.device), case.batch_size)

    def dataset(self, epoch: int = 0) -> LabelledImages:
        """Return this rank's shard of an epoch's dataset, which all ranks draw alike. Epochs differ."""
        rng = np.random.default_rng([self._case.seed, epoch + 1])
        part = shard(self._rows, self._ctx, padding=bool(self._case.padding))
        picks = torch.from_numpy(rng.integers(len(self._images), size=self._rows))[part.indices]
        random_labels = torch.from_numpy(rng.integers(self._num_classes, size=self._rows))[part.indices]
        agrees = torch.from_numpy(rng.random(self._rows) < _AGREEMENT)[part.indices]
        labels = torch.where(agrees, self._predicted[picks], random_labels)
        return LabelledImages(self._images[picks], labels, part, self._case, self._ctx.device)


def _centre_and_classify(model: Classifier, images: Tensor, batch_size: int) -> Tensor:
    with torch.no_grad():
        logits = torch.cat([model(batch) for batch in images.split(batch_size)])
        centre = logits.mean(0)
        model.head.bias.sub_(centre)
        return (logits - centre).argmax(1).cpu()
