"""A device's interpreter: one binary, built once a machine, that runs any physical plan at first sight.

Building it takes many seconds and cannot be interrupted, so no query, close or exit waits for that. `doctor` builds it,
and otherwise a process of its own does, at the lowest priority: this module, run with the device's name.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time

from massively_duck.codegen import folds
from massively_duck.codegen.interpreter.opcodes import interpreter_kernel
from massively_duck.devices.choose import open_device
from massively_duck.devices.device import Compiled, Device
from massively_duck.devices.memory import DeviceError
from massively_duck.engine.apart import run_apart
from massively_duck.engine.device_rows import CONVERT
from massively_duck.engine.outcome import COMPILED, INTERPRETED

TIER_VARIABLE = "MASSIVELY_DUCK_TIER"
# Another process may be building it meanwhile.
_LOOK_AGAIN_SECONDS = 2.0
# On the CPU it gains less and takes a core from queries, so it is built once this many kernels have had to be.
_KERNELS_FIRST = 24


class Interpreter:
    """`forced_tier`, from the environment, makes every run take that tier. A device without C++ only compiles."""

    def __init__(self, device: Device) -> None:
        self.forced_tier = os.environ.get(TIER_VARIABLE) or None
        if self.forced_tier not in (None, INTERPRETED, COMPILED):
            raise ValueError(f"{TIER_VARIABLE} must be {INTERPRETED!r} or {COMPILED!r}, not {self.forced_tier!r}.")
        if not device.capabilities.interprets:
            self.forced_tier = COMPILED
        self.is_ready = self.forced_tier == INTERPRETED
        self._device = device
        self._next_look = 0.0

    def look(self) -> bool:
        """Loads the interpreter if it is on disk, and returns `is_ready`. This starts the device."""
        if not (self.is_ready or self.forced_tier) and self._device.runs_kernels and time.monotonic() > self._next_look:
            with contextlib.suppress(DeviceError):  # It comes again, and is reported, when a kernel is compiled.
                if self._device.is_on_disk(interpreter_kernel()):
                    self.binary()
                    self.is_ready = True
                elif self._device.is_gpu or (self._device.name == "cpu" and self._device.built >= _KERNELS_FIRST):
                    run_apart("interpreter", "massively_duck.engine.interpreter", self._device.name)
            self._next_look = time.monotonic() + _LOOK_AGAIN_SECONDS
        return self.is_ready

    def binary(self) -> Compiled:
        """Builds it if need be."""
        return self._device.compile(interpreter_kernel()).result()


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(19)
    opened = open_device(sys.argv[1], None)
    for kernel in (*folds.KERNELS, CONVERT, interpreter_kernel()):
        opened.compile(kernel).result()
