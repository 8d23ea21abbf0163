"""The names in a stored trace, which the profiler writes and the report's timelines read."""

UPDATE, COMPUTE, LOOP = "metric.update", "metric.compute", "workload.loop"

# torch's categories of event: what a device does, and the host's calls that ask for it.
DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
DEVICE_CALLS = ("cuda_runtime", "cuda_driver")
