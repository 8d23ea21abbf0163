"""The regression gate. Its rules are in `analysis`; this package gets two sides measured, and reports.

`base` and `export` find the base's files, `redirect` keeps each side's ranks to its own, `sides` plans the
same cases for both, `turns` times them, and `outputs` tells CI. `commands` is the way in; nothing is imported
here, because every rank of every launch would pay for it.
"""
