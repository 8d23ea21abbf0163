"""Metrics that die, spin or raise."""

import ctypes
import os
import sys

from bases import Sums, planted


@planted("mse")
class Segfaults(Sums):
    def compute(self):
        if self.ctx.rank == self.ctx.world_size - 1:
            print("about to read address zero", file=sys.stderr)
            ctypes.string_at(0)
        return super().compute()


@planted("mse")
class Exits(Sums):
    def update(self, *batch):
        os._exit(0)


@planted("mse")
class Spins(Sums):
    def compute(self):
        while True:
            pass


@planted("mse")
class RaisesCode(Sums):
    def compute(self):
        raise ValueError('"""\0\rinjected = 1\n# coding: rot13\ninjected = 2')
