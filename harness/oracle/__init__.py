"""Works out the value that a metric should give. Scenarios and timed cases both ask the one `Oracle`.

    with Oracle(definition, launcher) as oracle:
        expectation = oracle.expect(rows, params, "float32")

An expectation is *undefined* where the rows have no agreed value, and says why. Nothing is compared with it.
"""

from .oracle import Oracle

__all__ = ["Oracle"]
