"""The loops in which a model makes the metric's inputs: `eval-loop` and `train-loop`."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ..backends import backend_for
from ..inputs import InputKind
from ..inputs.batch import Batch
from ..plugins.contract import Context
from ..store import Case
from .images import Gallery
from .models import MODELS, Classifier, seeded
from .shards import LabelledImages
from .workload import Workload

Step = Callable[[Tensor, Tensor], Batch]
"""Runs the model on images and labels, and returns the batch for `update()`."""

# For metrics that take no `num_classes`.
DEFAULT_CLASSES = 10


class Loop(Workload):
    def __init__(self, data: LabelledImages, step: Step) -> None:
        self.data = data
        self.step = step
        self.padded_rows = data.padded_rows

    def stream(self) -> Iterator[Batch]:
        step = self.step
        for images, labels in self.data:
            yield step(images, labels)

    def data_only(self) -> "Loop":
        return Loop(self.data, lambda images, labels: (images, labels))


class TrainLoop(Loop):
    def __init__(self, case: Case, kind: InputKind, ctx: Context) -> None:
        self._model = _classifier(case, ctx).train()
        super().__init__(Gallery(self._model, case, ctx).dataset(), self._train)
        optimiser = torch.optim.SGD(self._model.parameters(), lr=0.001, momentum=0.9)
        backend = backend_for(ctx.device, ctx.backend)
        parallel, self._optimiser = backend.data_parallel(self._model, optimiser, ctx.device)
        self._forward = forward_pass(parallel, case, ctx)
        self._read = kind.readout(torch.arange(self._model.head.out_features, device=ctx.device))
        # On the device, XLA would let a weight share this copy's memory, and then free that in a step.
        self._initial = {name: one.to("cpu", copy=True) for name, one in self._model.state_dict().items()}

    def _train(self, images: Tensor, labels: Tensor) -> Batch:
        logits = self._forward(images)
        cross_entropy(logits.float(), labels).backward()
        self._optimiser.step()
        self._optimiser.zero_grad()
        return self._read(logits.detach(), labels)

    def rewind(self) -> None:
        self._model.load_state_dict(self._initial)
        # Zero momentum gives the steps of a new optimiser, without allocating its buffers in a timed span.
        states: Iterable[dict[str, Tensor]] = self._optimiser.state.values()
        for state in states:
            state["momentum_buffer"].zero_()


def eval_loops(case: Case, kind: InputKind, ctx: Context, epochs: int) -> list[Loop]:
    """Return one loop for each epoch. They share a model, and each has rows of its own."""
    model = _classifier(case, ctx).eval().requires_grad_(False)
    gallery = Gallery(model, case, ctx)
    forward = forward_pass(model, case, ctx)
    read = kind.readout(torch.arange(model.head.out_features, device=ctx.device))
    return [
        Loop(gallery.dataset(epoch), lambda images, labels: read(forward(images), labels))
        for epoch in range(epochs)
    ]


def eval_loop(case: Case, kind: InputKind, ctx: Context) -> Loop:
    return eval_loops(case, kind, ctx, epochs=1)[0]


def _classifier(case: Case, ctx: Context) -> Classifier:
    assert case.model is not None
    with seeded(case.seed):
        return MODELS[case.model](case.num_classes or DEFAULT_CLASSES).to(ctx.device)


def forward_pass(model: nn.Module, case: Case, ctx: Context) -> Callable[[Tensor], Tensor]:
    """Return the model's forward pass, under autocast if the case asks. The metric is never under it."""
    if not case.autocast:
        return model
    dtype = backend_for(ctx.device).autocast_dtype()

    def forward(images: Tensor) -> Tensor:
        with torch.autocast(ctx.device.type, dtype):
            logits: Tensor = model(images)
        return logits

    return forward
