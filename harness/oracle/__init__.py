"""Works out the value that a metric should give, for scenarios and timed cases alike.

reference    A NumPy function of all ranks' rows. It says what the metric means.
one process  The implementation itself, with no process group, on the same batches. It shows only that ranks
             and lifecycle change nothing. It is used on a user's own batches, with or without a reference.
undefined    An expectation for rows that have no agreed value. It says why, and nothing is compared with it.

    with Oracle(definition, launcher) as oracle:
        expectation = oracle.expect(rows, params, "float32")
"""

from .one_process import OneProcess
from .oracle import Oracle

__all__ = ["OneProcess", "Oracle"]
