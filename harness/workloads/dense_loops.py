"""`segmentation-loop` and `language-loop`, on seeded data of which their untrained models get most right."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..inputs import InputKind
from ..plugins import registry
from ..plugins.contract import Context
from ..store import Case
from .dense_models import LanguageModel, Segmenter
from .loops import DEFAULT_CLASSES, Loop, forward_pass
from .models import seeded
from .shards import LabelledImages, Shard, dataset_rows, shard

_REGION_PIXELS = 16
_REPEATED_TOKENS = 0.6


def segmentation_loop(case: Case, kind: InputKind, ctx: Context) -> Loop:
    """The labels are regions, as in real maps. A tenth of each map has the ignored label, if there is one."""
    assert case.model is not None
    classes, part = case.num_classes or DEFAULT_CLASSES, _shard(case, ctx)
    with seeded(case.seed):
        model = Segmenter(case.model, classes).to(ctx.device).eval().requires_grad_(False)

    def smooth_noise(rng: np.random.Generator, channels: int) -> Tensor:
        coarse = rng.standard_normal((1, channels, *(1 + size // _REGION_PIXELS for size in case.dims)), "f")
        noise: Tensor = interpolate(torch.from_numpy(coarse).to(ctx.device), case.dims, mode="bilinear")
        return noise

    def draw_image(rng: np.random.Generator) -> Tensor:
        return (128 + 80 * smooth_noise(rng, 3)).clamp_(0, 255).to(torch.uint8)

    # An untrained network prefers one class for everything, unless each has a mean score of zero.
    assert model.head.bias is not None
    model.head.bias.sub_(model(draw_image(np.random.default_rng(case.seed))).mean((0, 2, 3)))
    images = torch.empty(len(part.indices), 3, *case.dims, dtype=torch.uint8)
    labels = torch.empty(len(part.indices), *case.dims, dtype=torch.int64)
    for place, row in enumerate(part.indices.tolist()):
        rng = np.random.default_rng([case.seed, row + 1])
        logits = model(image := draw_image(rng))
        images[place] = image[0]
        labels[place] = (logits + 0.5 * logits.std() * smooth_noise(rng, classes)).max(1).indices[0]
    if (ignored := _ignore_index(case)) is not None:
        labels[:, : case.dims[0] // 10] = ignored
    forward, read = forward_pass(model, case, ctx), kind.readout(torch.arange(classes, device=ctx.device))
    data = LabelledImages(images, labels, part, case, ctx.device)
    return Loop(data, lambda images, labels: read(forward(images), labels))


def language_loop(case: Case, kind: InputKind, ctx: Context) -> Loop:
    """Tokens often repeat the one before. Up to a quarter of each sequence is padding, if any is ignored."""
    assert case.model is not None
    assert case.num_classes is not None
    length, part = case.dims[0] + 1, _shard(case, ctx)
    with seeded(case.seed):
        model = (
            LanguageModel(case.model, case.num_classes, length).to(ctx.device).eval().requires_grad_(False)
        )
    rng, shape = np.random.default_rng(case.seed), (dataset_rows(case, ctx), length)
    last_new = np.maximum.accumulate(np.arange(length) * (rng.random(shape) > _REPEATED_TOKENS), axis=1)
    tokens = labels = np.take_along_axis(rng.integers(case.num_classes, size=shape), last_new, axis=1)
    if (ignored := _ignore_index(case)) is not None:
        lengths = length - rng.integers(1 + length // 4, size=(shape[0], 1))
        labels = np.where(np.arange(length) < lengths, tokens, ignored)
    given, wanted = (torch.from_numpy(one)[part.indices] for one in (tokens, labels))
    data, forward = LabelledImages(given, wanted, part, case, ctx.device), forward_pass(model, case, ctx)
    return Loop(data, lambda tokens, labels: (forward(tokens)[:, :-1], labels[:, 1:]))


def _shard(case: Case, ctx: Context) -> Shard:
    return shard(dataset_rows(case, ctx), ctx, padding=bool(case.padding))


def _ignore_index(case: Case) -> int | None:
    label = registry.find_definition(case.metric.name).resolve(case.params).get("ignore_index")
    return label if isinstance(label, int) else None
