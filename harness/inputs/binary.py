"""Binary inputs: scores from 0 to 1 and labels that are 0 or 1, in any one shape."""

from collections.abc import Sequence
from typing import Any

from .common import same_shape, softmax
from .kind import Columns, Params, Readout, Tensor
from .ranking import RankingInputs
from .saved import SavedColumn


class BinaryInputs(RankingInputs):
    name = "binary"
    any_shape = True

    def by_position(self, columns: Sequence[Any]) -> tuple[tuple[Any, ...], int]:
        scores, labels = same_shape(self.columns, *columns)
        return (scores, labels), labels.ndim

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        views, _ = self.by_position([column.finite().values for column in columns])
        scores, labels = map(SavedColumn.holding, columns, views)
        return scores.from_0_to_1("scores", "sigmoid").floats(), labels.labels(2, params.get("ignore_index"))

    def readout(self, classes: Tensor) -> Readout:
        """Ask whether the class is an odd one. Labels that are no class, such as an ignored one, stay."""

        def read(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
            odd = (labels % 2).where((labels >= 0) & (labels < len(classes)), labels)
            return softmax(logits)[:, 1::2].sum(1).clamp_(0, 1), odd

        return read
