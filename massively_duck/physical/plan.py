"""A physical plan: the steps that compute one fragment, what they take for granted, and where the rows end up."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from massively_duck.codegen import cpp
from massively_duck.codegen.arguments import Argument, Constant, Counter, RunArray, Scratch
from massively_duck.codegen.ir import Program, Type
from massively_duck.devices.device import Capabilities, Shape
from massively_duck.devices.kernel import Kernel
from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.types import SqlType


class Target(NamedTuple):
    """All that planning knows of a device."""

    shape: Shape
    is_gpu: bool
    memory_bytes: int
    capabilities: Capabilities

    @property
    def largest_table_bytes(self) -> int:
        """The most memory to spend on a table that a smaller, slower one could replace."""
        return min(self.memory_bytes // 6, self.capabilities.array_bytes // 2)


class LaunchStep(NamedTuple):
    program: Program
    arguments: tuple[Argument, ...]
    rows: int  # The most that it visits.
    shared_bytes: int
    label: str
    kernel: Kernel | None = None  # Unless it is C++, which is rendered only if it is to be compiled.


class FixedStep(NamedTuple):
    """A launch of a hand-written kernel, which is the same in both tiers. No run changes its arguments."""

    kernel: Kernel
    arguments: tuple[Argument, ...]
    rows: int  # It gets as many threads as a scan of so many.
    label: str


class SortStep(NamedTuple):
    """Sorts `keys` in place, stably. `order` receives each key's old position."""

    keys: Scratch
    kind: Type
    rows: int
    counted: Counter | None  # Holds the number of keys, if that may be less.
    order: Scratch | None


Step = LaunchStep | FixedStep | SortStep


class Guard(NamedTuple):
    """A count that kernels leave in a counter's first word. Past `capacity`, or with a second word, the run is void.

    `site` names the count from one plan to the next. Outside `suited`, another plan would likely be quicker.
    """

    site: Hashable
    unit: Literal["rows", "keys", "repeats", "bytes"]
    counter: Counter
    capacity: int
    suited: tuple[float, float]


class Equal(NamedTuple):
    """Assumes that a function of a parameter has the value that `spelling` is the `repr` of."""

    parameter: int
    convert: Callable[[Any], Any]
    spelling: str

    def holds(self, values: ParameterValues) -> bool:
        return repr(self.convert(values[self.parameter])) == self.spelling


class Between(NamedTuple):
    """Assumes that a function of a parameter lies in a range."""

    parameter: int
    convert: Callable[[Any], int]
    low: int
    high: int

    def holds(self, values: ParameterValues) -> bool:
        return self.low <= self.convert(values[self.parameter]) <= self.high


class TableScan(NamedTuple):
    rows: int
    bytes_a_row: float
    zones: Constant | RunArray | None


class ResultColumn(NamedTuple):
    """One column's place in the result's region, in Arrow's own layout."""

    type: SqlType
    dtype: np.dtype[Any]
    start: int
    nulls_start: int | None
    dictionary: pa.Array | None


class ResultRegion(NamedTuple):
    """It holds each column, and then the heap of long strings."""

    memory: Scratch
    columns: tuple[ResultColumn, ...]
    rows: Counter
    heap_start: int
    heap_used: Counter | None


@dataclass(frozen=True, eq=False)
class PhysicalPlan:
    """It holds no address. It serves the column layouts that it was made for, and any values that it `serves`."""

    steps: tuple[Step, ...]
    guards: tuple[Guard, ...]
    assumptions: tuple[Equal | Between, ...]
    failure_flag: Counter
    result: ResultRegion
    scans: tuple[TableScan, ...]
    on_cores: bool

    def serves(self, values: ParameterValues) -> bool:
        return all(assumption.holds(values) for assumption in self.assumptions)

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        """The source of each launch."""
        launches = [step for step in self.steps if not isinstance(step, SortStep)]
        programs = {id(s.program): s.program for s in launches if isinstance(s, LaunchStep) and s.kernel is None}
        rendered = {key: cpp.render(program, self.on_cores) for key, program in programs.items()}
        return tuple(s.kernel if isinstance(s, FixedStep) else s.kernel or rendered[id(s.program)] for s in launches)

    def describe(self) -> str:
        """A numbered line for each step."""
        lines = (f"sort {step.kind.bits}-bit keys" if isinstance(step, SortStep) else step.label for step in self.steps)
        return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))
