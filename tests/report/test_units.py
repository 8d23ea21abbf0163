import math

import pytest

from metricbench.report import units


@pytest.mark.parametrize(
    ("formatter", "values", "text"),
    [
        (units.duration, [0.0009996], "1.00 ms"),
        (units.duration, [math.nan], "?"),
        (units.mean_and_std, [0.1234, 0.0002], "123.4 ± 0.2 ms"),
        (units.mean_and_std, [2e-6, None], "2.00 µs"),
        (units.duration_interval, [-1e-6, -2.5e-5, 2.3e-5], "-1.0 µs [-25.0, 23.0]"),
        (units.ratio, [1.062, 1.057, 1.068], "1.06× [1.06, 1.07]"),
        (units.ratio, [8.45, 1.17e-17, 6.1e18], "8.45× [<0.001, >1000]"),
        (units.ratio, [8.45, 0, math.inf], "8.45× [<0.001, >1000]"),
        (units.ratio, [2000, 1500, 2600], "2000× [1500, 2600]"),
        (units.ratio, [2000, 15, 1e9], "2000× [15.0, >100000]"),
        (units.ratio, [0.0005, 0.0004, 0.0006], "0.000500× [0.000400, 0.000600]"),
        (units.percent_interval, [0.062, 0.057, 0.068], "+6.2% [+5.7, +6.8]"),
        (units.percent_interval, [-0.1, -1, 7e10], "-10.0% [-100.0, >1000]"),
        (units.percent_interval, [20, 18, 22], "+2000.0% [+1800.0, +2200.0]"),
        (units.size, [2_048_000], "1.95 MiB"),
        (units.size, [None], "?"),
    ],
)
def test_numbers_read_well(formatter, values, text):
    assert formatter(*values) == text
