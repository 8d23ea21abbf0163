"""The dataset and the model of the audited scripts. 37 rows are not a multiple of 2 ranks or of any batch."""

import time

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
    """Give gloo's threads half a second to finish, then destroy the process group.

    torch 2.6 holds the GIL while it joins those threads, and hangs if one still needs it to free a tensor.
    """
    dist.barrier()
    time.sleep(0.5)
    dist.destroy_process_group()
