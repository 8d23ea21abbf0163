import pytest
import torch

from metricbench.timing import read_baseline


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("elements", [7, 16])
def test_every_way_depends_on_the_last_element_of_the_tensor_itself(dtype, elements):
    tensor = torch.zeros(elements, 1, dtype=dtype)
    ways = read_baseline.ways_to_read(tensor)
    before = [float(way()) for way in ways]
    tensor[-1] = 3
    assert len(ways) >= 5
    assert all(float(way()) != old for way, old in zip(ways, before, strict=True))


def test_each_argument_is_read_once_in_its_own_fastest_way(monkeypatch):
    clock, reads = [0.0], []

    def ways(tensor):
        def way(cost):
            def read():
                clock[0] += cost if tensor.is_floating_point() else 10 - cost
                reads.append((int(tensor), cost))

            return read

        return [way(cost) for cost in (2, 1, 3)]

    monkeypatch.setattr(read_baseline, "ways_to_read", ways)
    monkeypatch.setattr(read_baseline, "perf_counter", lambda: clock[0])
    pool = [(torch.tensor(float(index)), torch.tensor(10 + index)) for index in range(2)]
    reader = read_baseline.PlainRead(pool, lambda: None)
    reads.clear()
    reader.update(*(tensor.detach() for tensor in pool[1]))
    assert reads == [(1, 1), (11, 3)]
