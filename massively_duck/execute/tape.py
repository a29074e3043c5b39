"""The launches of a finished run, ready to be repeated with one wait at the end.

A first run stops to read counters, because sizes and strategies depend on them. A repeat assumes the same counts and
checks them afterwards; if any differs, it is thrown away. Every row is computed again: a tape holds no results.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.devices.device import Meanwhile, Stream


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
    _work: Callable[[], None] | None = None

    def replay(self, stream: Stream, meanwhile: Meanwhile) -> float | None:
        """The time that it took in milliseconds, or None if the counts were not the same."""
        if self._work is None:
            parts = []
            for capturable, steps in itertools.groupby(self.steps, key=lambda step: step.capturable):
                work = _in_turn([step.work for step in steps])
                parts.append(stream.capture(work) if capturable else work)
            self._work = _in_turn(parts)
        ms = stream.run_timed(self._work, meanwhile)
        return ms if self.counters.tobytes() == self.expected else None


def _in_turn(works: list[Callable[[], None]]) -> Callable[[], None]:
    def run() -> None:
        for work in works:
            work()

    return run
