"""Builds the kernels into programs and libraries for the tests, through the product's own cache."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

import metricbench as mb
from metricbench.catalog.parameters import DefaultRange
from metricbench.impls.fuse.statistics import EdgeBins, RawMoments
from metricbench.impls.kernels import cache, cpu, cxx, nvrtc
from metricbench.impls.kernels.entries import declarations, entries
from metricbench.impls.metrics import METRICS

NATIVE = Path(__file__).with_name("native")
SANITIZERS = {
    "address": ("-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
    "thread": ("-fsanitize=thread",),
}
_PARAMS = {"num_classes": 3, "num_labels": 3, "k": 2, "bins": 2, "thresholds": 2, "threshold": 0.5}
_PARAMS |= {"ignore_index": None, "data_range": DefaultRange(1.0), "border": "valid"}
_STATISTICS = [entry.build(_PARAMS)[0] for entry in METRICS.values() if entry.fused]
_STATISTICS.append(METRICS["ssim"].build(_PARAMS | {"data_range": 1.0})[0])
KERNELS = {statistic.kernel.name: statistic.kernel for statistic in _STATISTICS}
CATALOGUE_ENTRIES = [entry for kernel in KERNELS.values() for entry in entries(kernel)]
FUSE_ENTRIES = [entry for statistic in (EdgeBins, RawMoments) for entry in entries(statistic.kernel)]
ALL_ENTRIES = CATALOGUE_ENTRIES + FUSE_ENTRIES


def compiler():
    try:
        return cxx.find_compiler()
    except mb.Unsupported as reason:
        pytest.skip(str(reason))


def build(name, source, *flags, using=None):
    command = [
        *(using or compiler()),
        "-std=c++17",
        f"-I{NATIVE}",
        f"-I{cache.SOURCES}",
        "-x",
        "c++",
        "-",
        *flags,
    ]

    def compile_to(output):
        done = subprocess.run([*command, "-o", output], input=source, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr

    headers = [path.read_text() for path in sorted(NATIVE.iterdir())]
    return cache.cached(name, (source, command, headers, cache.read_sources("cpp")), compile_to, _existing)


def _existing(path):
    return path.resolve(strict=True)


def emulated_source(chosen, ending):
    # Left to the compiler, inlining takes seconds off an unoptimised build.
    program = nvrtc.program(declarations(chosen)).replace("__attribute__((always_inline))", "")
    return f'#include "emulator.h"\n{program}\n#include "{ending}"\n'


def emulator(sanitizer, chosen=ALL_ENTRIES, edit=lambda source: source):
    source = edit(emulated_source(chosen, "replay_cuda.h"))
    return _sanitized(sanitizer, build("emulator", source, *_flags(sanitizer), "-rdynamic", "-ldl"))


def sanitized_cpp(sanitizer):
    # Only bounds depend on the width of the vectors, and the portable code is the quickest to compile.
    vectors = cxx.INSTRUCTION_SETS[cpu.instruction_set() if sanitizer == "address" else "portable"]
    program = build("cpp", '#include "replay_cpp.h"', *_flags(sanitizer), *vectors, "-pthread")
    return _sanitized(sanitizer, program)


def emulated_avx512():
    """Build the SSIM kernels with AVX-512's vectors and blocks, for a processor that need not have it."""
    source = '#include "avx512.h"\n#include "replay_windows.h"'
    flags = *_flags("address"), *cxx.INSTRUCTION_SETS["avx2"], "-Wno-psabi", "-pthread"
    if cpu.instruction_set() == "portable":
        pytest.skip("this processor has no avx2")
    return _sanitized("address", build("avx512", source, *flags))


def cpp_on_arm():
    cross, qemu = shutil.which("aarch64-linux-gnu-g++"), shutil.which("qemu-aarch64")
    if not (cross and qemu):
        pytest.skip("needs aarch64-linux-gnu-g++ and qemu-aarch64")
    return [qemu, build("arm", '#include "replay_cpp.h"', *cxx.FLAGS, "-static", using=[cross])]


def _flags(sanitizer):
    probe = [*compiler(), *SANITIZERS[sanitizer], "-x", "c++", "-", "-o", "/dev/null"]
    if subprocess.run(probe, input=b"int main() {}", capture_output=True).returncode:
        pytest.skip(f"the compiler has no {sanitizer} sanitizer")
    return ("-O0", "-fno-exceptions", *SANITIZERS[sanitizer])


def _sanitized(sanitizer, program):
    """Older sanitizers cannot start under the wider address randomisation of newer kernels."""
    fixed = ["setarch", "--addr-no-randomize"]
    works = shutil.which("setarch") and not subprocess.run([*fixed, "true"], capture_output=True).returncode
    options = ["env", f"{sanitizer[0].upper()}SAN_OPTIONS=halt_on_error=1:detect_stack_use_after_return=0"]
    return [*options, *(fixed if works else []), program]


def require_nvrtc():
    try:
        nvrtc.image("empty", "", 90)
    except mb.Unsupported as reason:
        pytest.skip(str(reason))


def stand_in_driver(*kernels):
    header = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include/cuda.h")
    if not header.exists():
        pytest.skip("needs cuda.h, from the nvrtc extra")
    chosen = [entry for name in kernels for entry in entries(KERNELS[name])]
    flags = ("-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{header.parent}", "-ldl")
    return build("libcuda.so", emulated_source(chosen, "libcuda.h"), *flags)
