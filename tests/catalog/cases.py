"""Seeded rows and their expectations."""

import numpy as np

from metricbench.catalog import DEFINITIONS
from metricbench.inputs import input_kind


def parameters(name, num_classes=7, **params):
    definition = DEFINITIONS[name]
    classes = {"num_classes": num_classes} if input_kind(definition.inputs).has_classes else {}
    return definition.resolve({**classes, **params})


def draw(name, rows=200, seed=0, **params):
    kind = input_kind(DEFINITIONS[name].inputs)
    columns = kind.draw(np.random.default_rng(seed), rows, parameters(name, **params))
    return kind.fold(columns, (1,) * len(kind.usual_shape))


def expect(name, *columns, dtype="float32", **params):
    return DEFINITIONS[name].expect(tuple(map(np.asarray, columns)), parameters(name, **params), dtype)


def value(name, *columns, **params):
    return expect(name, *columns, **params).value
