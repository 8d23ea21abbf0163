"""The NumPy references: one function a metric, from at least one row to an `Expectation`.

Arithmetic is in float64. Inputs that are only compared stay as they are, since widening changes no order.
"""
