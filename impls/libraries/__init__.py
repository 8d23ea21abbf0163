"""Says which class and arguments of torchmetrics, ignite and torcheval match each definition.

A factory converts a library's conventions and nothing else, so that the library's faults show through it. The
plain name keeps the library's defaults. A variant has a suffix, and sets a documented option that is faster.

Reproducers inline a factory's source, with the helpers that it names. So each is a module-level function, or
a `partial` of one with literal keywords, and imports its library itself. That also keeps this import cheap.
A module's name starts with its library's, which is how a reproducer knows the library.
"""

# ruff: noqa: F401 - importing a module registers its factories
from . import (
    ignite_binary,
    ignite_classification,
    ignite_detection,
    ignite_roc_auc,
    ignite_ssim,
    ignite_values,
    jiwer_all,
    pytorch_msssim_all,
    torcheval_all,
    torcheval_binary,
    torcheval_roc_auc,
    torchmetrics_all,
    torchmetrics_detection,
    torchmetrics_examples,
    torchmetrics_ssim,
)
