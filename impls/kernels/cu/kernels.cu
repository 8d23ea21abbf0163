// The CUDA kernels. plans.py appends one KERNEL line for each that a statistic needs.
#include "binary.cuh"
#include "inception.cuh"
#include "pairs.cuh"
#include "tokens.cuh"
#include "windows.cuh"

// The bounds ask for at least `blocks` blocks per multiprocessor. Four allow 64 registers a thread, and three 80.
#define KERNEL(name, blocks, ...) \
  extern "C" __global__ void __launch_bounds__(kThreads, blocks) name(const Launch launch) { __VA_ARGS__(launch); }
