"""Lightning, which has no metrics but wraps those that a script logs."""

from .library import Library


class Lightning(Library):
    name = "lightning"
    packages = ("lightning", "pytorch_lightning")

    def is_internal(self, kind: type) -> bool:
        # Lightning keeps whatever is logged in a metric of its own, whose compute() calls the script's.
        return kind.__name__ == "_ResultMetric"
