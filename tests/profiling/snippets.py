"""Lines of metric code with the synchronisations that CUDA makes for each."""

import copy

import numpy as np
import torch
import torch.nn.functional as F

WAITING = [
    "x.sum().item()",
    "float(x[0, 0])",
    "bool((y > 1).any())",
    "int(y.max())",
    "y.tolist()",
    "x.cpu()",
    "x.to('cpu', torch.float64)",
    "x.numpy(force=True)",
    "host.copy_(x)",
    "host.to(device)",
    "host.cuda()",
    "x.copy_(host)",
    "torch.tensor([1, 2], device=device)",
    "torch.as_tensor(1.5, device=device)",
    "torch.as_tensor(np.ones(2), dtype=torch.float32, device=device)",
    "torch.tensor([y[0], y[1]])",
    "x.new_tensor([1, 2])",
    "y.nonzero()",
    "torch.where(y > 1)",
    "x[y > 1]",
    "x.masked_select(x > 0.5)",
    "x[[0, 2]]",
    "x[torch.tensor([0, 2])]",
    "x[y[0]]",
    "x.__setitem__((0, 0), 1.0)",
    "x.__setitem__(y, 1.0)",
    "torch.bincount(y, minlength=3)",
    "torch.unique(y)",
    "y.unique_consecutive()",
    "y.repeat_interleave(y)",
    "torch.equal(y, y + 1)",
    "torch.allclose(x, x + 1)",
    "F.one_hot(y)",
    "x.masked_fill(x > 0.5, x[0, 0])",
    "torch.histc(x)",
    "torch.zeros(y.max(), device=device)",
    "2 in y",
    "f'{x[0, 0]:.2f}'",
    "torch.cuda.synchronize()",
]
NOT_WAITING = [
    "(x.argmax(1) == y).sum()",
    "torch.zeros(3, device=device).add_(x[0])",
    "torch.full((), 2.0, device='cuda') * x",
    "torch.arange(4, device=x.device) + y",
    "x * torch.tensor(2.0)",
    "torch.where(x > 0.5, x, 0.0)",
    "x.to(device).double().reshape(-1).contiguous()",
    "host.to(device, non_blocking=True)",
    "torch.as_tensor(x, dtype=torch.float64)",
    "x[y]",
    "x[1:, None, 0]",
    "x.__setitem__(x > 0.5, 0.0)",
    "x.__setitem__(0, 1.0)",
    "x.index_add_(0, y, x.clone())",
    "x.scatter_add(1, y[:, None], x)",
    "F.one_hot(y, 3)",
    "y.repeat_interleave(y, output_size=5)",
    "x.topk(2).indices",
    "torch.cat([x, x]).sort(0).values",
    "torch.maximum(x, x.flip(0), out=torch.empty(0, device=device))",
    "list(x.clone().unsqueeze_(0).shape)",
    "x[:0].cpu()",
    "copy.deepcopy(x)",
    "host.sum().item()",
    "len(x) + x.numel()",
]
REFUSED = [
    "x + host",
    "host.add_(x)",
    "torch.zeros(()).add_(x.sum())",
    "torch.cat([x, host])",
    "torch.stack([x.sum(), host.sum()])",
    "host[y]",
    "x @ host.T",
    "x.index_add_(0, torch.tensor([0, 1, 2, 2]), x.clone())",
    "x.gather(1, torch.zeros(4, 1, dtype=torch.int64))",
    "x.numpy()",
    "np.asarray(x)",
]


def names(device):
    """Return the variables that the lines use, on `device`."""
    host = torch.arange(12.0).view(4, 3).sin()
    tensors = {"host": host + 1, "x": host.to(device), "y": torch.tensor([0, 2, 1, 2]).to(device)}
    return {"torch": torch, "np": np, "F": F, "copy": copy, "device": device, **tensors}
