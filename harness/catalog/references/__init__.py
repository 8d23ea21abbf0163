"""The NumPy references, which define the right value of each metric in the catalogue.

A reference takes all the rows (at least one) and the metric's parameters, and returns an `Expectation`.
Arithmetic is in float64. Inputs that are only compared keep their type, since widening changes no order.
"""
