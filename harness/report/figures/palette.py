"""Give each implementation a colour and a marker. The marker tells them apart when printed in grey."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

from ...store import Contender

INK = "#1f2328"
MUTED = "#59636e"
GREY = "#8c959f"
RULE = "#d8dde3"


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str = "o"
    hollow: bool = False
    line: str = "none"
    size: float = 5.0

    @property
    def points(self) -> dict[str, Any]:
        """The keyword arguments that draw this style with `Axes.plot`."""
        return {
            "color": self.colour,
            "marker": self.marker,
            "markersize": self.size * _SIZE_FACTORS.get(self.marker, 1.0),
            "markerfacecolor": "white" if self.hollow else self.colour,
            "markeredgewidth": 1.0,
            "linestyle": self.line,
        }


_SIZE_FACTORS = {"*": 1.35, "D": 0.85, "s": 0.9}

# These are fixed, and come from Okabe and Ito's and Paul Tol's schemes for colour-blind readers.
# None is black or grey, which stand for collectives, kernels and the loops that are timed for scale.
_SHIPPED = {
    "custom-cpu": Style("#D55E00", "o"),
    "custom-cuda": Style("#882255", "*"),
    "gpu-tensor": Style("#CC79A7", "p"),
    "cpu-tensor": Style("#E69F00", "D"),
    "python-float": Style("#332288", "P"),
    "torch-compile": Style("#997700", ">"),
    "module": Style("#994455", "d"),
    "torchmetrics": Style("#0072B2", "s"),
    "ignite": Style("#009E73", "^"),
    "torcheval": Style("#56B4E9", "v"),
}
_SPARE_COLOURS = ("#EE3377", "#999933", "#AA4499", "#117733", "#CC6677")
_SPARE_MARKERS = ("X", "<", ">", "h", "d", "8", "H")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_LOOP = Style(GREY, "|", size=7)


class Palette(dict[str, Style]):
    """Maps each contender's label to its style. Sync strategies of one implementation differ in marker."""

    def __init__(self, contenders: Iterable[Contender]) -> None:
        entries = {contender.label: contender for contender in contenders}
        metrics = [contender for contender in entries.values() if contender.role == "metric"]
        by_impl = _implementations(sorted({contender.impl for contender in metrics}))
        syncs = sorted({contender.sync or "" for contender in metrics if contender.names_sync})
        super().__init__(dict.fromkeys(entries, _LOOP))
        for contender in metrics:
            style = by_impl[contender.impl]
            if contender.names_sync:
                style = replace(style, marker=MARKERS[syncs.index(contender.sync or "") % len(MARKERS)])
            self[contender.label] = style


def _implementations(names: list[str]) -> dict[str, Style]:
    """Assign distinct styles. A variant such as `ignite-device` has its library's colour, but is hollow."""
    # The two lengths share no factor, so both change at each step and every pair comes up once.
    pairs = list(zip(_SPARE_COLOURS * len(_SPARE_MARKERS), cycle(_SPARE_MARKERS)))
    spares = [Style(colour, marker, hollow) for hollow in (False, True) for colour, marker in pairs]
    styles: dict[str, Style] = {}
    for name in names:
        if name in _SHIPPED:
            choices = [_SHIPPED[name]]
        elif family := _SHIPPED.get(name.partition("-")[0]):
            choices = [Style(family.colour, shape, hollow=True) for shape in (family.marker, *_SPARE_MARKERS)]
        else:
            choices = spares
        styles[name] = next((style for style in choices if style not in styles.values()), choices[-1])
    return styles
