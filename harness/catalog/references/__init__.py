"""The NumPy references, which define the right value of each metric in the catalogue.

A reference takes all the rows (at least one) and the metric's parameters, and returns an `Expectation`.
Where a batch can be very large, it comes as two functions: one counts flat rows, and one finishes the totals.
Arithmetic is in float64. Inputs that are only compared keep their type, since widening changes no order.
"""
