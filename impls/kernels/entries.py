"""Lists the CUDA functions that are compiled for a statistic. An entry is one instance of a C++ template."""

from collections.abc import Sequence

import torch

from ..metrics.base import Kernel
from .structs import FLOATS

PACK_BYTES = 16
"""The widest load, as in cu/loads.cuh. A pack is several adjacent values that one thread loads at once."""

LABELS = {torch.int64: "Index", torch.int32: "int", torch.uint8: "Byte", torch.bool: "Bool"}
"""The types of label that are loaded in packs. Others are read one at a time."""
NAMES = FLOATS | LABELS

# Autocast gives predictions in half precision beside targets in single.
PACKED_PAIRS = [
    *((one, one) for one in FLOATS),
    (torch.float16, torch.float32),
    (torch.bfloat16, torch.float32),
]
SQUARED_ERRORS = ("SquaredError", "ImageErrors")
"""The statistics that sum two columns of bytes in integers."""
# A binary loss takes its labels as floats.
PACKED_SCORES = [
    (score, label)
    for score in (torch.float32, torch.float16, torch.bfloat16)
    for label in (*LABELS, torch.float32)
]


def entry(template: str, *arguments: str | int | torch.dtype) -> str:
    names = (NAMES[one] if isinstance(one, torch.dtype) else str(one) for one in arguments)
    return f"{template}<{', '.join(names)}>"


def entries(kernel: Kernel) -> list[str]:
    """List every entry that a plan may choose for this kernel."""
    name = kernel.name
    if kernel.family == "pairs":
        packed = [entry("sum_packed_pairs", name, *types) for types in PACKED_PAIRS]
        images = [entry("sum_squared_bytes", name)] if name in SQUARED_ERRORS else []
        return [entry("sum_any_pairs", name), *packed, *images]
    if kernel.family == "windows":
        return [entry("sum_windows", name)]
    if name == "EdgeBins":  # Its search takes longer than its loads, and it may ignore the label 0 or 1.
        return [entry("count_any_scores", name)]
    if kernel.family == "binary":
        packed = [entry("count_packed_scores", name, *types) for types in PACKED_SCORES]
        return [entry("count_any_scores", name), *packed]
    if kernel.family == "probabilities":
        widths = [(one, pack) for one in FLOATS for pack in (1, PACK_BYTES // one.itemsize)]
        return [entry("sum_probabilities", *arguments) for arguments in widths]
    templates = ["count_rows"] if name == "LogLoss" else ["count_rows", "count_short_rows", "count_planes"]
    scans = [entry(template, name, one) for template in templates for one in FLOATS]
    needs_scores = name in ("TopKHits", "Calibration", "LogLoss")
    return scans if needs_scores else [entry("count_labels", name), *scans]


def symbol(entry: str) -> str:
    """Return an entry's name in the module, which is also what a profiler shows."""
    return entry.replace("<", "_").replace(", ", "_").removesuffix(">")


def declarations(chosen: Sequence[str]) -> str:
    return "".join(f"KERNEL({symbol(entry)}, {_least_blocks(entry)}, {entry})\n" for entry in chosen)


def _least_blocks(entry: str) -> int:
    """Return how many blocks must fit a multiprocessor. With the registers that four leave, SSIM spills."""
    return 3 if entry.startswith("sum_windows") else 4
