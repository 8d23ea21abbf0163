"""Formulas over counts of classes."""

from torch import Tensor

from ..state.merged import MergedState


def hit_rate(state: MergedState) -> Tensor:
    return state.scalar(state.numbers["hits"] / state.numbers["rows"])


def confusion_matrix(state: MergedState) -> Tensor:
    return state["matrix"]


def precision(state: MergedState, average: str = "macro") -> Tensor:
    return _hits_among(state["predicted"].double(), state, average)


def recall(state: MergedState, average: str = "macro") -> Tensor:
    return _hits_among(state["actual"].double(), state, average)


def f1(state: MergedState, average: str = "macro") -> Tensor:
    return _hits_among((state["predicted"] + state["actual"]).double() / 2, state, average)


def precision_times_recall(state: MergedState) -> Tensor:
    return precision(state) * recall(state)


def cohen_kappa(state: MergedState) -> Tensor:
    rows = state.numbers["rows"]
    # In disagreements, since one minus an agreement near one would cancel.
    expected = (state["actual"].double() * (rows - state["predicted"])).sum() / rows
    return 1 - (rows - state["hits"].sum()) / expected


def collection(state: MergedState) -> dict[str, Tensor]:
    return {
        "accuracy": recall(state, "micro"),
        "precision": precision(state),
        "recall": recall(state),
        "f1": f1(state),
        "cohen_kappa": cohen_kappa(state),
    }


def _hits_among(candidates: Tensor, state: MergedState, average: str) -> Tensor:
    if average == "micro":
        return state["hits"].sum().double() / state.numbers["rows"]
    # A class without candidates has no hits either, and any other has at least half of one.
    by_class = state["hits"] / candidates.clamp(min=0.5)
    if average == "none":
        return by_class
    if average == "weighted":
        return (by_class * state["actual"]).sum() / state.numbers["rows"]
    return by_class.sum() / (state["predicted"] + state["actual"]).count_nonzero()
