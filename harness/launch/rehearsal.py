"""A test hook that treats starts on a CPU as a GPU's are treated, and makes each of them slow."""

import os

VARIABLE = "METRICBENCH_START_SECONDS"
"""If it is set, every rank sleeps so many seconds as it starts, and a study follows the rules for a GPU."""


def start_seconds() -> float:
    return float(os.environ.get(VARIABLE) or 0)


def starts_slowly(device: str) -> bool:
    """Tell whether a group takes seconds to start, as it does with a CUDA context and NCCL."""
    return device == "cuda" or bool(os.environ.get(VARIABLE))
