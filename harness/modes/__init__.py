"""Intercepts what a metric asks of torch, to count it or to predict what a GPU job would do with it.

mode                  A torch context manager that intercepts each function or operator called inside it.
host synchronisation  A call into torch that makes Python (the host) wait for the GPU, as `x.item()` does.
fake CUDA device      A model of a GPU that computes on the CPU. It predicts host synchronisations.
NCCL's rules          What NCCL refuses in a collective and gloo takes, such as a tensor on the host.
"""
