"""The dataset and the model of the audited scripts. 37 rows are not a multiple of 2 ranks or of any batch."""

import os
import sys

import torch
import torch.distributed as dist
from torch.utils.data import TensorDataset

ROWS, CLASSES, BATCH = 37, 4, 4

_generator = torch.Generator().manual_seed(3)
FEATURES = torch.randn(ROWS, 6, generator=_generator)
WEIGHTS = torch.randn(6, CLASSES, generator=_generator)
LABELS = (FEATURES @ WEIGHTS + 1.5 * torch.randn(ROWS, CLASSES, generator=_generator)).argmax(1)
DATASET = TensorDataset(FEATURES, LABELS)


def model(features):
    return features @ WEIGHTS


def end_group():
    """End this rank once all have finished, without destroying the process group.

    torch 2.6 holds the GIL while it joins gloo's threads, and hangs if one still needs it to free a tensor.
    Nothing tells when they are done, so a rank must not join them at all.
    """
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)
