"""Intercepts what a metric asks of torch. Profiles count with these modes, and the fake CUDA device is one.

mode                  A torch context manager that intercepts each function or operator called inside it.
host synchronisation  A call into torch that makes Python (the host) wait for the GPU, as `x.item()` does.
"""
