"""From a statistic's states, merged over ranks and of at least one row, to a metric's value.

Values are float64 tensors on the states' device, so a zero denominator gives what IEEE arithmetic does.
"""

from collections.abc import Mapping

from torch import Tensor

States = Mapping[str, Tensor]
