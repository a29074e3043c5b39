"""The launches of a finished run, ready to be repeated with one wait at the end.

A first run stops to read counters, because sizes and strategies depend on them. A repeat assumes the same counts and
checks them afterwards; if any differs, it is thrown away. Every row is computed again: a tape holds no results.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.devices.device import Launch, Meanwhile, Stream
from massively_duck.execute.outcome import Outcome
from massively_duck.kernels.late import LateArgument
from massively_duck.plan.expressions import Const

# The table, or None if the rows outgrew the room that was made for them.
Collect = Callable[[], pa.Table | None]


class Step(NamedTuple):
    name: str
    work: Callable[[], None]
    # Sorts allocate and wait, which a CUDA graph cannot hold.
    capturable: bool = True
    launch: Launch | None = None
    late: Mapping[int, LateArgument] = MappingProxyType({})  # By their positions among the launch's arguments.

    def work_with(self, constants: Sequence[Const], stream: Stream) -> Callable[[], None]:
        if self.launch is None or not self.late:
            return self.work
        scalars = {at: late.convert(constants[late.constant.place].value) for at, late in self.late.items()}
        return partial(stream.launch, self.launch.with_scalars(scalars))


@dataclass(slots=True)
class Tape:
    # What the launches were prepared for.
    key: Hashable
    steps: list[Step]
    # The host's copy of the counters, and the bytes that it must hold.
    counters: NDArray[np.uint8]
    expected: bytes
    failure_flag: NDArray[np.uint32]
    collect: Collect
    # What must live as long as the tape, such as the constants and value tables that the launches point to.
    kept: list[object]
    rows_scanned: int
    bytes_scanned: int
    kernels: int
    # The places of the pattern's constants that may change. No launch of such a tape relies on a count.
    late_places: frozenset[int]
    _work: Callable[[], None] | None = None

    def replay(self, stream: Stream, meanwhile: Meanwhile) -> Outcome | None:
        """None if the counts were not the same."""
        if self._work is None:
            parts = []
            for capturable, steps in itertools.groupby(self.steps, key=lambda step: step.capturable):
                work = _in_turn([step.work for step in steps])
                parts.append(stream.capture(work) if capturable else work)
            self._work = _in_turn(parts)
        ms = stream.run_timed(self._work, meanwhile)
        return self._outcome(ms) if self.counters.tobytes() == self.expected else None

    def play_with(self, constants: Sequence[Const], stream: Stream, meanwhile: Meanwhile) -> Outcome | None:
        """None if a check fired or the rows did not fit."""
        ms = stream.run_timed(_in_turn([step.work_with(constants, stream) for step in self.steps]), meanwhile)
        return None if self.failure_flag[0] else self._outcome(ms)

    def _outcome(self, kernel_ms: float) -> Outcome | None:
        table = self.collect()
        if table is None:
            return None
        return Outcome(table, self.rows_scanned, self.bytes_scanned, kernel_ms, 0.0, self.kernels)


def _in_turn(works: list[Callable[[], None]]) -> Callable[[], None]:
    def run() -> None:
        for work in works:
            work()

    return run
