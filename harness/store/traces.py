"""Define the event names in a stored trace, which the profiler writes and the report's timelines read."""

UPDATE, COMPUTE, LOOP = "metric.update", "metric.compute", "workload.loop"

# These are torch's event categories for work on a device, and for the host's calls that request it.
DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
DEVICE_CALLS = ("cuda_runtime", "cuda_driver")
