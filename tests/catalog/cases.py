"""Seeded rows and their expectations."""

from math import prod

import numpy as np

from metricbench.catalog import DEFINITIONS
from metricbench.inputs import input_kind
from metricbench.inputs.lists import ListInputs

OF_TENSORS = [name for name, definition in DEFINITIONS.items() if not isinstance(definition.kind, ListInputs)]
"""The metrics that take a tensor for each input, and no lists of rows."""


def parameters(name, num_classes=7, **params):
    definition = DEFINITIONS[name]
    classes = {"num_classes": num_classes} if input_kind(definition.inputs).has_classes else {}
    return definition.resolve({**classes, **params})


def draw(name, rows=200, seed=0, **params):
    kind = input_kind(DEFINITIONS[name].inputs)
    rng, params = np.random.default_rng(seed), parameters(name, **params)
    shape = kind.least_shape(len(kind.usual_shape))
    rows *= prod(shape)
    few = {"num_classes": 7} | params
    # Short rows and few classes, since the references and libraries of such metrics are slow.
    columns = kind.draw(rng, rows, params) if name in OF_TENSORS else kind.draw_rows(rng, rows, 4, few)
    return kind.fold(columns, shape)


def expect(name, *columns, dtype="float32", **params):
    columns = tuple(map(np.asarray, columns)) if name in OF_TENSORS else columns
    return DEFINITIONS[name].expect(columns, parameters(name, **params), dtype)


def value(name, *columns, **params):
    return expect(name, *columns, **params).value
