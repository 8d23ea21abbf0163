"""Registers, loads and builds the code under test.

implementation  A callable that takes a `Context` and returns an object with `reset`, `update` and `compute`.
plug-in         A Python file whose decorators register implementations, metrics or workloads.
registry        What the decorators have registered in this process.
sources         All that a rank must load to fill its registry: the shipped implementations, the plug-ins,
                and what the calling script has registered.
adapter         A wrapper that gives a library's metric those three methods.
"""
