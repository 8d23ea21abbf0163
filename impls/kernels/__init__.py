"""`custom-cpu` and `custom-cuda`, which do a whole `update()` in one fused kernel: one pass over the inputs.

common/ holds the arithmetic that both share, cpp/ the C++ kernels and cu/ the CUDA ones. A kernel is compiled
when a metric first needs it, and is then cached on disk.
"""
