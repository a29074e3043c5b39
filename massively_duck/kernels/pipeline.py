"""A pipeline: rows that have not been produced yet, and how to compute each of their columns."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from massively_duck.devices.memory import Buffer
from massively_duck.kernels import scalar
from massively_duck.kernels.code import Code, Weight
from massively_duck.kernels.dependencies import Dependencies
from massively_duck.kernels.values import Value
from massively_duck.plan.expressions import Const, Expr, Ref
from massively_duck.plan.types import BOOLEAN
from massively_duck.store.column import padded

Reader = Callable[["Row"], Value]

# Rows are numbered in 32 bits, with room for a padded last tile and for "no row".
MAX_ROWS = 2**32 - 2**17

_internal_ids = itertools.count(-1, -1)


def internal_ref() -> Ref:
    """A column that the plan does not have."""
    return Ref(next(_internal_ids), BOOLEAN)


@dataclass(frozen=True, slots=True)
class Extent:
    """The rows of a source. If an earlier kernel wrote them, `rows` is their room and `counted` holds their number."""

    rows: int
    counted: Buffer | None = None
    zones: Buffer | None = None
    zone_count: int = 0


@dataclass(frozen=True, slots=True)
class Expansion:
    """A step that opens a loop over a row's matches, of which there are at most `fanout`."""

    open: Callable[[Row], None]
    fanout: int


@dataclass(frozen=True, slots=True)
class Pipeline:
    """Each step is a predicate or an expansion.

    Without an expansion, a source row's number identifies an output row, and every column can be computed from that
    number later, in another kernel. Joins, keys and aggregates all keep row numbers instead of values.
    """

    extent: Extent
    columns: Mapping[Ref, Reader]
    steps: tuple[Expr | Expansion, ...] = ()
    dependencies: Dependencies = field(default_factory=Dependencies)
    ascending: frozenset[Ref] = frozenset()
    # Columns in which neighbouring rows hold values from far apart. Empty if the source is dear to scan twice.
    scattered: frozenset[Ref] = frozenset()

    @property
    def expands(self) -> bool:
        return any(isinstance(step, Expansion) for step in self.steps)

    def where(self, *steps: Expr | Expansion) -> Pipeline:
        return replace(self, steps=(*self.steps, *steps))

    def where_holds(self, reader: Reader) -> Pipeline:
        ref = internal_ref()
        return self.with_columns({ref: reader}).where(ref)

    def with_columns(self, columns: Mapping[Ref, Reader]) -> Pipeline:
        return replace(self, columns={**self.columns, **columns})


class NeedsRowNumbers(Exception):
    """A row's number was asked for after an expansion. The caller stores the rows and tries again."""


class Row:
    """One row of a pipeline, at a place in a kernel. Columns that the pipeline lacks are those of `outer`."""

    __slots__ = ("code", "index", "outer", "pipeline", "tiles")

    def __init__(
        self, code: Code, pipeline: Pipeline, index: str, outer: Row | None = None, tiles: dict[str, str] | None = None
    ) -> None:
        self.code, self.pipeline, self.index, self.outer = code, pipeline, index, outer
        # For the row that the scan is at: the columns that it reads, to be loaded a tile at a time.
        self.tiles = tiles

    @property
    def number(self) -> str:
        """A number from which `at` computes this row again."""
        if self.pipeline.expands:
            raise NeedsRowNumbers
        return self.index

    def at(self, number: str) -> Row:
        return Row(self.code, self.pipeline, number)

    def evaluate(self, expr: Expr) -> Value:
        if isinstance(expr, Const):
            return scalar.constant(self.code, expr)
        if not isinstance(expr, Ref):
            return self.code.remember((self, expr), lambda: scalar.call(self, expr))
        reader = self.pipeline.columns.get(expr)
        if reader is None:
            assert self.outer is not None, f"no column {expr}"
            return self.outer.evaluate(expr)
        return self.code.remember((self, expr.id), lambda: reader(self))

    def evaluate_all(self, exprs: Iterable[Expr]) -> list[Value]:
        return [self.evaluate(expr) for expr in exprs]

    def load(self, hint: str, ctype: str, buffer: Buffer) -> str:
        """This row's element of a padded array."""
        pointer = self.code.pointer(hint, ctype, buffer, padded(self.pipeline.extent.rows))
        if self.tiles is None:
            self.code.weigh(Weight.GUARDED)
            return f"{pointer}[{self.index}]"
        return f"{self.tiles.setdefault(pointer, pointer.removeprefix('a.'))}[j]"

    def read(self, reader: Reader, rows: int, index: str) -> Value:
        """The value at `index` of a column of `rows` rows that belongs to no pipeline."""
        return reader(Row(self.code, Pipeline(Extent(rows), {}), index))
