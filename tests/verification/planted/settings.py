"""Metrics whose values are right, and which change something that their caller depends on."""

import random

import numpy as np
import torch
from bases import Sums

import metricbench as mb

HARM = {
    "seeds-torch": lambda: torch.manual_seed(0),
    "rewinds-torch": lambda: torch.set_rng_state(
        torch.Generator().manual_seed(torch.initial_seed()).get_state()
    ),
    "seeds-numpy": lambda: np.random.seed(0),  # noqa: NPY002
    "seeds-python": lambda: random.seed(0),
    "stops-autograd": lambda: torch.set_grad_enabled(False),
    "sets-dtype": lambda: torch.set_default_dtype(torch.float64),
    "sets-threads": lambda: torch.set_num_threads(2),
    "sets-precision": lambda: torch.set_float32_matmul_precision("medium"),
    "hides-warnings": lambda: np.seterr(all="ignore"),
}


def harming(method, harm):
    def call(self, *arguments):
        harm()
        return getattr(Sums, method)(self, *arguments)

    return type("Harming", (Sums,), {method: call})


for name, harm in HARM.items():
    mb.implementation("mse", name=name)(harming("update", harm))
mb.implementation("mse", name="seeds-in-compute")(harming("compute", HARM["seeds-torch"]))
mb.implementation("mse", name="seeds-in-reset")(harming("reset", HARM["seeds-python"]))
mb.implementation("mse", name="sets-dtype-when-built")(harming("__init__", HARM["sets-dtype"]))
