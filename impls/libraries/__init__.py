"""Which class and arguments of torchmetrics, ignite and torcheval match each definition.

A factory converts a library's conventions and nothing else: the library's faults must show through it. The
plain name keeps the library's defaults, and a suffix marks a documented option that is faster.

Reproducers inline a factory's source with the helpers that it names, so each is a plain function that imports
what it needs. That also keeps this package cheap to import in every rank.
"""

from . import (
    ignite_classification,
    ignite_values,
    torcheval_all,
    torchmetrics_classification,
    torchmetrics_examples,
    torchmetrics_values,
)

__all__ = [
    "ignite_classification",
    "ignite_values",
    "torcheval_all",
    "torchmetrics_classification",
    "torchmetrics_examples",
    "torchmetrics_values",
]
