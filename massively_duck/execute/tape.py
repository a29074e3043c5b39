"""The launches of a finished run, ready to be repeated with one wait at the end.

A first run stops to read counters, because sizes and strategies depend on them. A repeat assumes the same counts and
checks them afterwards; if any differs, it is thrown away. Every row is computed again: a tape holds no results.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.devices.device import Stream


class Step(NamedTuple):
    name: str
    work: Callable[[], None]
    # Sorts allocate and wait, which a CUDA graph cannot hold.
    capturable: bool = True


@dataclass(slots=True)
class Tape:
    # What the launches were prepared for.
    key: Hashable
    steps: list[Step]
    # The host's copy of the counters, and the bytes that it must hold.
    counters: NDArray[np.uint8]
    expected: bytes
    collect: Callable[[], pa.Table]
    # Constants and value tables that the launches point to.
    kept: list[object]
    rows_scanned: int
    bytes_scanned: int
    kernels: int
    _parts: list[Callable[[], None]] = field(default_factory=list)

    def replay(self, stream: Stream) -> bool:
        if not self._parts:
            parts = []
            for capturable, steps in itertools.groupby(self.steps, key=lambda step: step.capturable):
                work = _in_turn([step.work for step in steps])
                parts.append(stream.capture(work) if capturable else work)
            self._parts = parts
        for part in self._parts:
            part()
        stream.synchronize()
        return self.counters.tobytes() == self.expected


def _in_turn(works: list[Callable[[], None]]) -> Callable[[], None]:
    def run() -> None:
        for work in works:
            work()

    return run
