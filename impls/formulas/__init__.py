"""From a statistic's states, merged over ranks and of at least one row, to a metric's value.

Values are tensors on the states' device: float64, apart from counts and retained rows.
"""
