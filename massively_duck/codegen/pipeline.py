"""A pipeline: rows that have not been produced yet, and how to compute each of their columns."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import field, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import pyarrow as pa

from massively_duck.codegen.arguments import Constant, Counter, Memory, RunArray, Scratch
from massively_duck.codegen.builder import Builder
from massively_duck.codegen.dependencies import Dependencies
from massively_duck.codegen.ir import ROW, U32, Effect, Term, Type, load, make_term
from massively_duck.codegen.values import Value
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import Call, Expr, Parameter, Ref
from massively_duck.plan.immutable import immutable
from massively_duck.plan.types import BOOLEAN
from massively_duck.storage.column import padded

T = TypeVar("T")
Reader = Callable[["Row"], Value]

# Rows are numbered in 32 bits, with room for a padded last tile and for "no row".
MAX_ROWS = 2**32 - 2**17

_internal_ids = itertools.count(-1, -1)


class TextHeap(NamedTuple):
    """Where kernels build strings. `used` counts the bytes that they asked for."""

    memory: Scratch
    capacity: int
    used: Counter


class Context(Protocol):
    """What an expression may ask of the plan that it is written for."""

    @property
    def evaluator(self) -> Evaluator: ...

    @property
    def failure_flag(self) -> Counter: ...

    @property
    def most_entries(self) -> int:
        """Of a value table."""

    def compute(self, row: Row, expr: Expr) -> Value:
        """Writes a constant, a parameter or a call."""

    def assume(self, parameter: Parameter, convert: Callable[[Any], T]) -> T:
        """A function of the parameter's present value. The plan then serves only values that give the same."""

    def bounds(self, parameter: Parameter, convert: Callable[[Any], int], limits: tuple[int, int]) -> tuple[int, int]:
        """A range around a function of the parameter's present value. The plan then serves only values within it."""

    def reuse(self, key: Hashable, make: Callable[[], T], anchor: object = None) -> T:
        """Something that depends on no table's rows, kept between plans. `key` may hold the `id` of `anchor`."""

    def map_dictionary(self, call: Call, ref: Ref, dictionary: pa.Array) -> Reader:
        """`call` for each entry of a dictionary, from a kernel that runs first."""

    def text_heap(self, rows: int) -> TextHeap:
        """The plan's one heap. Until a run has shown what it needs, it is sized for a string in each of `rows`."""

    def longest_text(self, expr: Expr) -> tuple[int, Counter]:
        """The bytes that the plan allows a string, and the counter that kernels raise to the length of each."""

    def column_names(self, expr: Expr) -> list[str]:
        """The tables' columns that a value comes from."""


def internal_ref() -> Ref:
    """A column that the plan does not have."""
    return Ref(next(_internal_ids), BOOLEAN)


@immutable
class Extent:
    """The rows of a source. If an earlier kernel writes them, `rows` is their room and `counted` holds their number."""

    rows: int
    counted: Counter | None = None
    zones: Constant | RunArray | None = None  # Those worth reading.


@immutable
class Expansion:
    """A step that opens a loop over a row's matches, of which there are at most `fanout`."""

    open: Callable[[Row], None]
    fanout: int


@immutable
class Pipeline:
    """Each step is a predicate or an expansion. `labels` names its source and operators, for people.

    Without an expansion, a source row's number identifies an output row, and every column can be computed from that
    number later, in another kernel. Joins, keys and aggregates all keep row numbers instead of values.
    """

    extent: Extent
    columns: Mapping[Ref, Reader]
    labels: tuple[str, ...] = ()
    steps: tuple[Expr | Expansion, ...] = ()
    dependencies: Dependencies = field(default_factory=Dependencies)
    # A proof, not a hint: a core's `segments` overwrite a group whose key comes back after another.
    ascending: frozenset[Ref] = frozenset()
    # Columns in which neighbouring rows hold values from far apart. Empty if the source is dear to scan twice.
    scattered: frozenset[Ref] = frozenset()

    @property
    def expands(self) -> bool:
        return any(isinstance(step, Expansion) for step in self.steps)

    def where(self, *steps: Expr | Expansion) -> Pipeline:
        return self._with(self.columns, self.labels, (*self.steps, *steps))

    def where_holds(self, reader: Reader) -> Pipeline:
        ref = internal_ref()
        return self._with({**self.columns, ref: reader}, self.labels, (*self.steps, ref))

    def with_columns(self, columns: Mapping[Ref, Reader]) -> Pipeline:
        return self._with({**self.columns, **columns}, self.labels, self.steps)

    def labelled(self, label: str) -> Pipeline:
        return self._with(self.columns, (*self.labels, label), self.steps)

    def _with(
        self, columns: Mapping[Ref, Reader], labels: tuple[str, ...], steps: tuple[Expr | Expansion, ...]
    ) -> Pipeline:
        return Pipeline(self.extent, columns, labels, steps, self.dependencies, self.ascending, self.scattered)


class NeedsRowNumbers(Exception):
    """A row's number was asked for after an expansion. The caller stores the rows and tries again."""


class Row:
    """One row of a pipeline, at a place in a kernel. Columns that the pipeline lacks are those of `outer`."""

    __slots__ = ("_key", "context", "index", "ir", "outer", "pipeline")

    def __init__(self, context: Context, ir: Builder, pipeline: Pipeline, index: Term, outer: Row | None = None):
        self.context, self.ir, self.pipeline, self.index, self.outer = context, ir, pipeline, index, outer
        self._key = object()  # Stands for it among what `ir` remembers, where it would close a reference cycle.

    @staticmethod
    def trial(context: Context, pipeline: Pipeline) -> Row:
        """A row of no kernel, which shows the ranges and types that expressions would have."""
        return Row(context, Builder(context.failure_flag), pipeline, ROW)

    @property
    def number(self) -> Term:
        """A number from which `at` computes this row again."""
        if self.pipeline.expands:
            raise NeedsRowNumbers
        return self.index

    def at(self, number: Term) -> Row:
        return Row(self.context, self.ir, self.pipeline, number)

    def of(self, pipeline: Pipeline, index: Term, outer: Row | None = None) -> Row:
        """A row of another pipeline, at the same place in the kernel."""
        return Row(self.context, self.ir, pipeline, index, outer)

    def holding(self, value: Value) -> Row:
        """A row whose one column, the placeholder with the id 0, is `value`."""
        return self.of(replace(self.pipeline, columns={Ref(0, value.type): lambda _: value}), self.index)

    def fetch(self, source: Pipeline, number: Term) -> Row:
        """The row of an earlier pipeline that this one remembers by its number."""
        self.ir.treat_as(Effect.HEAVY)
        index = self.ir.let(U32, number, "row")
        return self.ir.remember((id(source), index), lambda: self.of(source, index))

    def evaluate(self, expr: Expr) -> Value:
        if isinstance(expr, Call):
            return self.ir.remember((self._key, expr), self.context.compute, self, expr)
        if not isinstance(expr, Ref):
            return self.context.compute(self, expr)
        reader = self.pipeline.columns.get(expr)
        if reader is None:
            assert self.outer is not None, f"no column {expr}"
            return self.outer.evaluate(expr)
        return self.ir.remember((self._key, expr.id), reader, self)

    def evaluate_all(self, exprs: Iterable[Expr]) -> list[Value]:
        return [self.evaluate(expr) for expr in exprs]

    def load(self, hint: str, kind: Type, memory: Memory) -> Term:
        """This row's element of a padded array."""
        array = self.ir.array(hint, kind, memory, padded(self.pipeline.extent.rows))
        # A column that belongs to no pipeline may be shorter than the scan.
        is_scanned = self.index is ROW and self.pipeline.columns
        return make_term(("scanned", kind, (array,), None)) if is_scanned else load(array, self.index)

    def read(self, reader: Reader, rows: int, index: Term) -> Value:
        """The value at `index` of a column of `rows` rows that belongs to no pipeline."""
        return reader(self.of(Pipeline(Extent(rows), {}), index))
