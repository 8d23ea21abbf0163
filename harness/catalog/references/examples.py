"""References for the k rows with the highest or lowest loss, which a metric must return unchanged."""

from collections import Counter
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...judge.expectation import Comparison, Expectation
from ...judge.values import form_mismatch
from ..columns import floats

KEYS = ("loss", "image", "reconstruction")


@dataclass(frozen=True)
class AnySelection(Expectation):
    """Accepts any choice among tied rows: the right losses in order, each with a different row's images."""

    eligible: Counter[bytes] = field(kw_only=True)
    """For the hash of each row that may be chosen, how often that row occurs in the input."""

    def _compare(self, computed: Any) -> Comparison:
        if mismatch := form_mismatch(computed, self.value):
            return Comparison(False, None, mismatch)
        columns = [_as_float32(computed[key]) for key in KEYS]
        exact = Expectation({"loss": _as_float32(self.value["loss"])}, tolerance=0.0)
        losses = exact.compare({"loss": columns[0]})
        if not losses.passed:
            return losses
        unused = self.eligible.copy()
        for place, fingerprint in enumerate(_fingerprints(columns)):
            if fingerprint not in unused:
                reason = (
                    f"the image and reconstruction at [{place}] do not belong to any input row with that loss"
                )
                return Comparison(False, None, reason)
            if not unused[fingerprint]:
                return Comparison(False, None, f"the example at [{place}] repeats an earlier one")
            unused[fingerprint] -= 1
        return losses


def worst_examples(loss: Any, image: Any, reconstruction: Any, k: int) -> Expectation:
    losses = floats("loss", loss)
    return _select(losses, image, reconstruction, np.argsort(losses)[::-1][:k])


def best_examples(loss: Any, image: Any, reconstruction: Any, k: int) -> Expectation:
    losses = floats("loss", loss)
    return _select(losses, image, reconstruction, np.argsort(losses)[:k])


def _select(losses: NDArray[Any], image: Any, reconstruction: Any, chosen: NDArray[Any]) -> Expectation:
    columns = (losses, np.asarray(image), np.asarray(reconstruction))
    last = losses[chosen[-1]]
    eligible = np.isnan(losses) if np.isnan(last) else losses == last
    eligible[chosen] = True
    return AnySelection(
        {key: column[chosen] for key, column in zip(KEYS, columns, strict=True)},
        eligible=Counter(_fingerprints([_as_float32(column[eligible]) for column in columns])),
    )


def _as_float32(values: Any) -> NDArray[np.float32]:
    """Round values as a float32 state would, and give all NaNs one bit pattern and both zeros another."""
    narrow = np.asarray(values).astype(np.float32)
    return np.where(np.isnan(narrow), np.float32("nan"), narrow + np.float32(0))


def _fingerprints(columns: list[NDArray[np.float32]]) -> list[bytes]:
    rows = np.hstack([column.reshape(len(column), -1) for column in columns])
    return [blake2b(row.tobytes(), digest_size=12).digest() for row in rows]
