"""What is special to `custom-cpu`: its threads, its reach and its build."""

import os
import shlex
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch

import metricbench as mb
from metricbench.impls.kernels import cache, cpu, cxx

from . import programs
from .backends import Backend
from .batches import draw, far_apart, random, random_labels


@pytest.fixture
def native(monkeypatch):
    return Backend(cpu.instruction_set(), monkeypatch)


def test_offsets_beyond_32_bits(native):
    for metric, params in (
        ("f1", {"num_classes": 100}),
        ("inception_score", {"num_classes": 100}),
        ("mse", {}),
    ):
        first, *others = draw(metric, 20, 100, torch.float16)
        native.check(metric, (far_apart(first), *others), **params)


def test_planes_and_sequences_beyond_32_bits(native):
    values = far_apart(random(3, 40, dtype=torch.float16))
    native.check("iou", (values[None], random_labels(1, 40, classes=3)), num_classes=3)
    native.check("perplexity", (values.view(3, 2, 20), random_labels(3, 2)))
    native.check("binned_roc_auc", (values, random_labels(3, 40)))
    native.check("multilabel_f1", (values, random_labels(3, 40)), num_labels=40)


def test_a_torch_without_the_exchange_interface_gives_the_same_states(native, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None, raising=False)
    scores, labels = draw("f1", 50, 20)
    native.check("f1", (scores, labels), (scores.T.contiguous().T[::2], labels[::2]), num_classes=20)
    metric = native.check("mse", draw("mse", 50))
    metric.reset()
    metric.update(torch.tensor([2j]).conj().imag, torch.ones(1, requires_grad=True))
    assert metric.compute() == 9


def test_sums_do_not_depend_on_the_number_of_threads(native, threads):
    batch, states = draw("pearson", 300_000), []
    for count in (1, 2, 5):
        threads(count)
        states.append(native.check("pearson", batch).state["moments"].tolist())
    assert states[0] == states[1] == states[2]


def test_the_log_loss_does_not_depend_on_the_number_of_threads(native, threads):
    batch, totals = (random(300, 1000), random_labels(300, classes=1000)), set()
    for count in (1, 2, 5):
        threads(count)
        totals.add(native.check("perplexity", batch).state["total"].item())
    assert len(totals) == 1


def test_python_threads_can_update_their_own_metrics_at_once(native, threads):
    threads(3)
    batch = draw("f1", 1000, 300)
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda _: native.check("f1", *[batch] * 3, num_classes=300), range(8)))
    assert [metric.state["rows"] for metric in made] == [3000] * 8


def test_torchs_thread_count_is_followed_also_after_a_fork(native, launcher):
    def threads_started(rows):
        metric, values = mb.create("mae", "custom-cpu"), torch.from_numpy(np.ones(rows, np.float32))
        before = psutil.Process().num_threads()
        metric.update(values, values)
        return psutil.Process().num_threads() - before

    def run(rank):
        small, large = threads_started(1000), threads_started(10**6)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(threads_started(10**6))
        return small, large, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    native.create("mae")
    assert launcher.run(1, run, threads=3, distributed=False) == [(0, 2, 2)]


@pytest.mark.skipif(cpu.instruction_set() != "avx2", reason="only an AVX2 machine builds more than it runs")
def test_the_avx512_path_compiles_where_it_cannot_run():
    source, flags = '#include "replay_cpp.h"', cxx.INSTRUCTION_SETS["avx512"]
    assert b"%zmm" in programs.build("avx512.s", source, *flags, "-S").read_bytes()


@pytest.mark.parametrize(
    ("capability", "chosen"), [("AVX512", "avx512"), ("AVX2", "avx2"), ("SVE256", "portable")]
)
def test_the_instruction_set_is_torchs(monkeypatch, capability, chosen):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    assert cpu.instruction_set() == chosen


@pytest.mark.parametrize(
    ("variable", "message"), [("PATH", "none on the PATH. Install"), ("CXX", "CXX names.*unset CXX")]
)
def test_without_a_compiler_it_is_unsupported(monkeypatch, tmp_path, variable, message):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "nothing"))
    monkeypatch.setattr(cpu, "library", cxx.library.__wrapped__)
    with pytest.raises(mb.Unsupported, match=message):
        mb.create("mse", "custom-cpu")


@pytest.fixture
def sources(monkeypatch, tmp_path):
    """A copy of the sources that builds at once, a cache of its own, and a compiler that logs its runs."""
    copy = shutil.copytree(cache.SOURCES, tmp_path / "other copy")
    (copy / "cpp/module.cpp").write_text(
        '#include "abi.h"\nextern "C" __attribute__((visibility("default"))) int answer() { return ANSWER; }'
    )
    (copy / "cpp/abi.h").write_text("#define ANSWER 1")
    wrapper = tmp_path / "my c++"
    wrapper.write_text(f'#!/bin/sh\necho run >> "$0.log"\nexec {shlex.join(programs.compiler())} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CXX", shlex.join([str(wrapper), "-g0"]))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for module in (cache, cxx):
        monkeypatch.setattr(module, "SOURCES", copy)
    return copy


def test_the_compiler_runs_again_only_when_a_source_or_the_compiler_changes(sources):
    def answer_and_runs():
        answer = cxx.library.__wrapped__("portable").answer()
        return answer, len((sources.parent / "my c++.log").read_text().split())

    assert answer_and_runs() == answer_and_runs() == (1, 1)
    (sources / "cpp/abi.h").write_text("#define ANSWER 2")
    assert answer_and_runs() == (2, 2)
    with (sources.parent / "my c++").open("a") as wrapper:
        wrapper.write("# a new release\n")
    assert answer_and_runs() == (2, 3)


def test_a_source_that_does_not_compile_is_an_error(sources):
    (sources / "cpp/abi.h").write_text("#error planted")
    with pytest.raises(cache.BuildError, match="error planted"):
        cxx.library.__wrapped__("portable")
