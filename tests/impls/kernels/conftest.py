from functools import cache

import pytest
import torch

from .backends import COMMANDS, GPU, NATIVE, Backend
from .replay import Program


@pytest.fixture(scope="session")
def program_for():
    started = []

    @cache
    def find(name):
        started.append(Program(COMMANDS[name]()))
        return started[-1]

    yield find
    for program in started:
        program.close()


@pytest.fixture(params=[*NATIVE, *COMMANDS, GPU])
def backend(request, monkeypatch, program_for):
    name = request.param
    return Backend(name, monkeypatch, program_for(name) if name in COMMANDS else None)


@pytest.fixture
def threads(monkeypatch):
    """Sets the thread count that the kernels see, without starting torch's own threads in this process."""
    return lambda count: monkeypatch.setattr(torch, "get_num_threads", lambda: count)
