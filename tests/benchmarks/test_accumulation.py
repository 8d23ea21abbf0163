"""The project's own benchmarks, which `make microbench` runs through pytest-benchmark."""

import pytest

KERNELS = ["custom-cpu", "custom-cuda"]
PLACEMENTS = ["python-float", "cpu-tensor", "gpu-tensor"]
LIBRARIES = ["torchmetrics", "torchmetrics-novalidate", "ignite", "torcheval"]
SHAPES = {
    "accuracy-512x10": ("accuracy", {"num_classes": 10}),
    "accuracy-512x1000": ("accuracy", {"num_classes": 1000}),
    "mse-512": ("mse", {}),
}
UPDATES = [
    (shape, impl)
    for shape in SHAPES
    for impl in KERNELS + PLACEMENTS + LIBRARIES
    if shape.startswith("accuracy") or impl != "torchmetrics-novalidate"
]


@pytest.mark.parametrize(("shape", "impl"), UPDATES)
def test_update(metric_benchmark, shape, impl):
    metric, axes = SHAPES[shape]
    metric_benchmark(metric, impl, batch_size=512, launches=3, **axes)


@pytest.mark.parametrize("impl", ["cpu-tensor", "torchmetrics", "ignite", "torcheval"])
def test_compute_on_two_ranks(metric_benchmark, impl):
    metric_benchmark("accuracy", impl, phase="compute", world_size=2, launches=3)
