"""Captures a metric's update() in a CUDA graph, and replays that three times."""

import torch

import metricbench as mb


class Total:
    def __init__(self):
        self.total = torch.zeros((), device="cuda")

    def update(self, values):
        self.total += values.sum()

    def compute(self):
        return self.total


metric, values, graph = mb.audited(Total()), torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    metric.update(values)
for _ in range(3):
    graph.replay()
print(metric.compute().item())
