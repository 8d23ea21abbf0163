"""scikit-learn, whose metrics are functions."""

from .library import Library


class ScikitLearn(Library):
    name = "scikit-learn"
    # Not sklearn.metrics itself: by then its scorers would hold functions that can no longer be pickled.
    function_modules = tuple(
        f"sklearn.metrics.{name}" for name in ("_classification", "_ranking", "_regression")
    )
    metric_modules = ("sklearn.metrics",)
