"""The regression gate. Its rules are in `analysis`; this package gets two sides measured, and reports.

`base` and `export` find the base's files, `redirect` keeps its ranks to them, `sides` plans the same cases
for both, `turns` times them, and `outputs` tells CI.
"""

from .commands import check, compare

__all__ = ["check", "compare"]
