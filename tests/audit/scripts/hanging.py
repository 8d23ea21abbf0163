"""Two forked ranks. Rank 1 is slow once, and later has fewer batches, each of which needs a collective."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

rank = int(os.fork() == 0)
dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=2)
time.sleep(6 * rank)
dist.barrier()
for batch in DataLoader(torch.ones(8 - 4 * rank), 2):
    dist.all_reduce(batch)  # in the loop
dist.barrier(async_op=True).wait()  # after the loop
