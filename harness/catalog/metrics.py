"""The catalogue."""

import numpy as np

from .definition import Definition

DEFINITIONS = {
    definition.name: definition
    for definition in (
        Definition("accuracy", "classification", "Share of hits.", lambda p, t: np.mean(p.argmax(1) == t)),
        Definition("mse", "regression", "Mean squared error.", lambda p, t: np.mean((p - t) ** 2)),
    )
}
