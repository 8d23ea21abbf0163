"""Describes what `update()` is given. Importing it does not import torch.

batch         The arguments of one `update()`: a tree of tuples, dictionaries and lists (`batch.py`).
row           One example. It is the first dimension of each array in a batch, or an item of a list.
input kind    A form of batch that several metrics share, such as class scores and labels. Each is a class
              here, which holds all that the harness knows of it (`kind.py` says what that is).
own batches   Batches that the user supplies, in any form (`own.py`). A metric needs no input kind then.
column        One argument of a kind's batch: an array, or a list of sentences or the like (`lists.py`).
position      One pixel or token of a row. The catalogue's metrics count each as they would a flat row.
perturbation  A named way to make a kind's rows hard for a metric, such as "ties" or "offset".

    scores, labels = input_kind("classification").draw(np.random.default_rng(0), 512, {"num_classes": 10})
"""

from ..errors import UsageError, suggest
from .binary import BinaryInputs, MultilabelInputs, RankingInputs
from .classification import ClassificationInputs
from .column_ranking import ClassRankingInputs, LabelRankingInputs
from .detections import DetectionInputs
from .examples import ExampleInputs
from .images import ImageInputs
from .kind import InputKind
from .own import OwnInputs
from .probabilities import ClassProbabilityInputs, ProbabilityInputs
from .regression import RegressionInputs
from .sentences import SentenceInputs
from .tokens import TokenInputs
from .weighted import WeightedInputs
from .whole_images import WholeImageInputs

__all__ = ["INPUT_KINDS", "OWN", "InputKind", "input_kind"]

_KINDS = (
    ClassificationInputs,
    ClassProbabilityInputs,
    TokenInputs,
    BinaryInputs,
    MultilabelInputs,
    RankingInputs,
    ClassRankingInputs,
    LabelRankingInputs,
    RegressionInputs,
    WeightedInputs,
    ProbabilityInputs,
    ExampleInputs,
    ImageInputs,
    WholeImageInputs,
    SentenceInputs,
    DetectionInputs,
)
INPUT_KINDS: dict[str, InputKind] = {kind.name: kind() for kind in _KINDS}
OWN = OwnInputs()


def input_kind(name: str) -> InputKind:
    if name not in INPUT_KINDS:
        raise UsageError(f'no kind of inputs "{name}". {suggest(str(name), INPUT_KINDS)}')
    return INPUT_KINDS[name]
