"""Lets an ignite Engine drive a module."""

from collections.abc import Callable, Sequence
from typing import Any

import torchmetrics
from ignite.metrics import Metric


class EngineMetric(Metric):
    """Hands the engine's output to the module, which merges the ranks itself."""

    def __init__(self, module: torchmetrics.Metric, output_transform: Callable[[Any], Any]) -> None:
        self.module = module
        super().__init__(output_transform, skip_unrolling=True)

    def reset(self) -> None:
        self.module.reset()

    def update(self, output: Any) -> None:
        self.module.update(*(output if isinstance(output, Sequence) else [output]))

    def compute(self) -> Any:
        return self.module.compute()
