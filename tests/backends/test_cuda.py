"""The logic of the CUDA back end. Where there is no card, stand-ins answer for torch's allocator."""

import pytest
import torch

from metricbench.backends import CUDA, choose_backend, cuda
from metricbench.backends.backend import OverMemoryLimit
from metricbench.errors import UsageError
from metricbench.launch import Launcher

GIB = 1 << 30


def test_an_amd_card_stops_a_run_that_would_use_the_cpu(monkeypatch, tmp_path):
    monkeypatch.setattr(cuda, "_AMD_DEVICE", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(cuda, "_nvidia_card", lambda: None)
    with pytest.raises(UsageError, match=r"shows an AMD GPU, but torch .* --device cpu"):
        choose_backend("auto").describe()
    assert choose_backend("cpu").describe().gpus == []


@pytest.mark.parametrize(("before", "within"), [(1.0, 0.25), (0.125, 0.125)])
def test_the_cards_memory_is_limited_within_the_block_and_never_raised(monkeypatch, before, within):
    fractions = [before]
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: fractions[-1])
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda one, _: fractions.append(one))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 3 * GIB)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2 * GIB, 16 * GIB))
    with pytest.raises(OverMemoryLimit), CUDA.limited_memory(torch.device("cuda", 0), GIB):
        raise torch.OutOfMemoryError
    assert fractions == [before, within, before]


@pytest.mark.gpu
def test_a_real_card_refuses_more_than_the_limit_and_then_gives_it():
    def job(rank):
        with pytest.raises(OverMemoryLimit), CUDA.limited_memory(rank.device, GIB // 4):
            torch.empty(GIB, dtype=torch.uint8, device=rank.device)
        return torch.empty(GIB, dtype=torch.uint8, device=rank.device).numel()

    assert Launcher("cuda").run(1, job) == [GIB]
