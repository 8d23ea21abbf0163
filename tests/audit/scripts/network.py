"""The model of data.py as a module, whose weights an audit can read."""

import torch
from data import WEIGHTS

model = torch.nn.Linear(*WEIGHTS.shape, bias=False)
model.weight.data = WEIGHTS.T.clone()
predict = torch.no_grad()(model.__call__)
