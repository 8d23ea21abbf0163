"""Compiles the CUDA kernels. It needs NVRTC alone: no GPU, driver or toolkit."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import metricbench as mb

from .cache import BuildError, cached, read_sources

_MAIN = "cu/kernels.cu"
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


class Compiled(NamedTuple):
    image: bytes
    log: str


def image(name: str, lines: str, capability: int) -> bytes:
    """Return a compiled module of the kernels in `lines` for a GPU of this compute capability, such as 90."""
    target = choose_target(capability, _call(_api().nvrtcGetSupportedArchs))
    source = program(lines)

    def build(output: Path) -> None:
        output.write_bytes(compile_program(source, target).image)

    ingredients = (source, _options(target), _api().nvrtcVersion()[1:])
    return cached(f"{name}.{target}", ingredients, build, Path.read_bytes)


def choose_target(capability: int, supported: Iterable[int]) -> str:
    """Choose machine code if NVRTC knows the GPU. For a newer one choose PTX, which the driver compiles."""
    if capability < 60:  # Older cards cannot add a float64 atomically.
        raise mb.Unsupported(
            f"custom-cuda needs compute capability 6.0 or later, and this GPU has {capability / 10}. "
            "Use gpu-tensor."
        )
    usable = [known for known in supported if known <= capability]
    if not usable:
        raise mb.Unsupported(
            f"the installed NVRTC no longer compiles for compute capability {capability / 10}. "
            "Install a build of torch for an older CUDA."
        )
    return f"sm_{capability}" if capability in usable else f"compute_{max(usable)}"


def program(lines: str) -> str:
    """Return kernels.cu as one text, with its headers in place and `lines` at the end."""
    unread = read_sources("cu")

    def expand(path: str) -> str:
        if path not in unread:
            return ""
        folder, text = posixpath.dirname(path), unread.pop(path).replace("#pragma once", "")

        def include(match: re.Match[str]) -> str:
            following = text.count("\n", 0, match.end()) + 2
            return f'{expand(posixpath.normpath(f"{folder}/{match[1]}"))}\n#line {following} "{path}"'

        return f'#line 1 "{path}"\n{_INCLUDE.sub(include, text)}'

    return expand(_MAIN) + lines


def compile_program(source: str, target: str) -> Compiled:
    api = _api()
    handle = _call(api.nvrtcCreateProgram, source.encode(), _MAIN.encode(), 0, [], [])

    def fetch(what: str) -> bytes:
        buffer = bytearray(_call(getattr(api, f"nvrtcGet{what}Size"), handle))
        _call(getattr(api, f"nvrtcGet{what}"), handle, buffer)
        return bytes(buffer)

    try:
        options = _options(target)
        (status,) = api.nvrtcCompileProgram(handle, len(options), options)
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise BuildError(f"the CUDA kernels did not compile for {target}: {status.name}\n{log[:4000]}")
        return Compiled(fetch("CUBIN" if target.startswith("sm_") else "PTX"), log)
    finally:
        _call(api.nvrtcDestroyProgram, handle)


def _options(target: str) -> list[bytes]:
    options = [f"--gpu-architecture={target}".encode(), b"--std=c++17", b"--ptxas-options=--verbose"]
    options.append(b"--device-as-default-execution-space")  # or a generic lambda is taken for host code
    # From 12.9 on, NVRTC would call into the driver for a second cache beside ours.
    return [*options, b"--no-cache"] if _api().nvrtcVersion()[1:] >= (12, 9) else options


def _api() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # The first call loads the library.
    except (ImportError, OSError, RuntimeError) as error:
        raise mb.Unsupported(
            f"custom-cuda needs NVRTC, CUDA's compiler, which did not load ({str(error).splitlines()[0]}). "
            "Install a CUDA build of torch, which includes it, or metricbench's extra `nvrtc`."
        ) from error
    return nvrtc


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status:
        raise BuildError(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None
