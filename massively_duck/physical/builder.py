"""Collects a physical plan's steps, guards and assumptions while a fragment is lowered."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import pyarrow as pa

from massively_duck.codegen.arguments import Argument, Counter, Scratch
from massively_duck.codegen.dictionaries import entries_column
from massively_duck.codegen.ir import Program, Term
from massively_duck.codegen.pipeline import Extent, Pipeline, Reader, Row, TextHeap
from massively_duck.codegen.row_program import RowProgram
from massively_duck.codegen.scalar import dispatch
from massively_duck.codegen.scalar.value_tables import MAX_ENTRIES
from massively_duck.codegen.temporaries import Temporary
from massively_duck.codegen.values import Value
from massively_duck.devices.kernel import MAX_ARGUMENT_BYTES
from massively_duck.physical.feedback import MAX_HEAP_BYTES, Feedback
from massively_duck.physical.plan import (
    Between,
    Equal,
    Guard,
    LaunchStep,
    PhysicalPlan,
    ResultRegion,
    Step,
    TableScan,
    Target,
)
from massively_duck.physical.reuse import ValueTableCache
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import Call, Expr, Parameter, ParameterValues, Ref
from massively_duck.plan.lineage import column_names
from massively_duck.plan.operators import Node
from massively_duck.storage.column import CHARS_PADDING

T = TypeVar("T")

MOST_GUARDS = 250
# A plan serves values this many times smaller and larger than those that have been seen.
_RANGE_MARGIN = 4
# Room beyond the greatest count so far, where parameters may change it.
_HEADROOM = 1.5
# First guesses, in bytes: what kernels build for each row, and the longest string that they sort.
_BUILT_BYTES, _SORTED_BYTES = 48, 16
_LEAST_HEAP_BYTES = 2**14
# A heap that is not small is planned again if it is so many times too large.
_SMALL_HEAP_BYTES, _OVERSIZED = 2**24, 8

# The least and greatest value so far, by a parameter's index and a function of it.
Ranges = dict[tuple[int, Callable[[Any], int]], tuple[int, int]]


@dataclass(frozen=True, slots=True)
class Circumstances:
    """What a fragment is lowered for, beside its columns."""

    target: Target
    evaluator: Evaluator
    values: ParameterValues
    value_tables: ValueTableCache = field(default_factory=ValueTableCache)
    feedback: Feedback = field(default_factory=Feedback)
    ranges: Ranges = field(default_factory=dict)
    most_entries: int = MAX_ENTRIES


class PlanBuilder:
    """Implements the `Context` of row programs."""

    def __init__(self, given: Circumstances, root: Node | None = None) -> None:
        self.target, self.evaluator, self.values, self.feedback = (
            given.target,
            given.evaluator,
            given.values,
            given.feedback,
        )
        self.headroom = _HEADROOM if given.values else 1.0
        self.most_entries, self.failure_flag = given.most_entries, Counter()
        self.steps: list[Step] = []
        self.scans: list[TableScan] = []
        self._given, self._root = given, root
        self._heap: TextHeap | None = None
        # These outlast a roll-back, and are checked first, since every other count depends on the strings.
        self._text_guards: dict[Hashable, Guard] = {}
        self._guards: list[Guard] = []
        self._assumptions: dict[Equal | Between, None] = {}
        self._mapped: dict[Hashable, tuple[Reader, object]] = {}

    def finish(self, result: ResultRegion) -> PhysicalPlan:
        guards = (*self._text_guards.values(), *self._guards)
        if len(guards) > MOST_GUARDS:
            raise NotAccelerated("too_large", "The plan has more operators than one run can count for.")
        steps, assumptions = tuple(self.steps), tuple(self._assumptions)
        if self.target.capabilities.language == "wgsl":
            from massively_duck.physical.shaders import as_shaders  # Other devices should not wait for its import.

            steps = as_shaders(steps, self.target, self.failure_flag)
        on_cores = self.target.shape.threads == 1
        return PhysicalPlan(steps, guards, assumptions, self.failure_flag, result, tuple(self.scans), on_cores)

    def checkpoint(self) -> Callable[[], None]:
        """A function that undoes the steps and guards that are added from now on."""
        steps, guards, mapped = len(self.steps), len(self._guards), dict(self._mapped)

        def roll_back() -> None:
            del self.steps[steps:], self._guards[guards:]
            self._mapped = mapped

        return roll_back

    # Steps and guards

    def launch(
        self,
        program: RowProgram,
        name: str,
        sink: str,
        wide: bool = False,
        shared_bytes: int = 0,
        turns: Iterable[Mapping[Term, int]] = ({},),
    ) -> int:
        """Launches once for each of `turns`, which gives the arguments that differ. Returns the last step's number."""
        finished, arguments = program.finish(name, wide)
        label = " -> ".join((*program.pipeline.labels, sink))
        for turn in turns:
            self.launch_program(finished, {**arguments, **turn}, program.rows_visited, label, shared_bytes)
        return len(self.steps)

    def launch_program(
        self, program: Program, arguments: Mapping[Term, Argument], rows: int, label: str, shared_bytes: int = 0
    ) -> None:
        if shared_bytes > self.target.shape.shared_bytes:
            raise NotAccelerated("too_large", "The aggregates' states do not fit in a block's shared memory.")
        # With padding, a scalar of 16 bytes may take twice that.
        sizes = (32 if term.op == "scalar" and term.type.size > 8 else 8 for term in program.arguments)
        if 32 * len(program.arguments) > MAX_ARGUMENT_BYTES and sum(sizes) > MAX_ARGUMENT_BYTES:
            raise NotAccelerated("too_large", "One pipeline holds more columns and literals than a kernel can take.")
        values = tuple(map(arguments.__getitem__, program.arguments))
        self.steps.append(LaunchStep(program, values, rows, shared_bytes, label))

    def guard(
        self,
        site: Hashable,
        unit: Literal["rows", "keys", "repeats", "bytes"],
        capacity: int,
        suited: tuple[float, float] = (0, float("inf")),
        counter: Counter | None = None,
    ) -> Counter:
        """The counter in which kernels are to leave the count."""
        self._guards.append(Guard(site, unit, counter or Counter(), capacity, suited))
        return self._guards[-1].counter

    def expected(self, site: Hashable, estimate: float) -> float:
        seen = self.feedback.count(site)
        return estimate if seen is None else max(seen, 1)

    # The context of expressions

    def compute(self, row: Row, expr: Expr) -> Value:
        return dispatch.compute(row, expr)

    def assume(self, parameter: Parameter, convert: Callable[[Any], T]) -> T:
        result = convert(self.values[parameter.index])
        self._assumptions[Equal(parameter.index, convert, repr(result))] = None
        return result

    def bounds(self, parameter: Parameter, convert: Callable[[Any], int], limits: tuple[int, int]) -> tuple[int, int]:
        value, ranges = convert(self.values[parameter.index]), self._given.ranges
        low, high = ranges.get((parameter.index, convert), (value, value))
        low, high = ranges[parameter.index, convert] = min(low, value), max(high, value)
        # A range keeps its sign, which spares checks for division by zero and counts beside sums.
        low = max(low // _RANGE_MARGIN, 1) if low > 0 else max(low * _RANGE_MARGIN, limits[0])
        high = min(high // _RANGE_MARGIN, -1) if high < 0 else min(high * _RANGE_MARGIN, limits[1])
        self._assumptions[Between(parameter.index, convert, low, high)] = None
        return low, high

    def reuse(self, key: Hashable, make: Callable[[], T], anchor: object = None) -> T:
        return self._given.value_tables.get(key, make, anchor)

    def text_heap(self, rows: int) -> TextHeap:
        if self._heap is None:
            # Which rows are compared, and so built again, differs from run to run.
            wanted = self.expected("built", min(rows * _BUILT_BYTES, self.target.largest_table_bytes)) * _HEADROOM
            capacity = min(int(wanted) + _LEAST_HEAP_BYTES, MAX_HEAP_BYTES)
            self._heap = TextHeap(Scratch(capacity + CHARS_PADDING, is_viewed=True), capacity, Counter())
            suited = capacity / _OVERSIZED if capacity > _SMALL_HEAP_BYTES else 0, float("inf")
            self._text_guards["built"] = Guard("built", "bytes", self._heap.used, capacity, suited)
        return self._heap

    def longest_text(self, expr: Expr) -> tuple[int, Counter]:
        site = "longest", expr
        longest = -(-int(self.expected(site, _SORTED_BYTES)) // 8) * 8
        guard = self._text_guards.setdefault(site, Guard(site, "bytes", Counter(), longest, (0, float("inf"))))
        return longest, guard.counter

    def column_names(self, expr: Expr) -> list[str]:
        return [] if self._root is None else column_names(self._root, expr)

    def map_dictionary(self, call: Call, ref: Ref, dictionary: pa.Array) -> Reader:
        key = (call, id(dictionary))
        if key not in self._mapped:
            entries = entries_column(self, dictionary)
            rows = entries.layout.rows
            program = RowProgram(self, Pipeline(Extent(rows), {ref: entries.read}, (f"dictionary of {rows:,}",)))
            value = program.row.evaluate(call)
            results = Temporary(value, value.nullable, rows)
            results.write(program.ir, program.row.index, value)
            self.launch(program, "map_dictionary", "value table")
            self._mapped[key] = results.read, dictionary
        return self._mapped[key][0]
