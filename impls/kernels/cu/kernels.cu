// The CUDA kernels. plans.py appends one KERNEL line for each that a statistic needs.
#include "binary.cuh"
#include "inception.cuh"
#include "pairs.cuh"
#include "tokens.cuh"

// The bounds ask for at least four blocks per multiprocessor, which allows 64 registers a thread.
#define KERNEL(name, ...) \
  extern "C" __global__ void __launch_bounds__(kThreads, 4) name(const Launch launch) { __VA_ARGS__(launch); }
