"""Marked positions among sorted rows: the first rows of partitions and of peers, or the rows that are not NULL."""

from __future__ import annotations

from abc import ABC, abstractmethod

from massively_duck.codegen.arguments import Scratch
from massively_duck.codegen.builder import Builder
from massively_duck.codegen.ir import U8, U32, Term, eq, literal, load, select, zero
from massively_duck.codegen.pipeline import Extent, Row
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.folding import count_flags
from massively_duck.physical.sorting import row_count
from massively_duck.storage.column import padded


class Marks(ABC):
    """Rank and select in constant time. A *run* reaches from one mark to the next."""

    # A byte a row, unless the marks are known without any.
    flags: Scratch | None = None

    @abstractmethod
    def through(self, row: Row) -> Term:
        """The number of marks up to the row and at it."""

    @abstractmethod
    def position(self, ir: Builder, number: Term) -> Term:
        """Of the mark that has so many before it. The one after the last lies at the end of the rows."""

    def before(self, row: Row, position: Term) -> Term:
        """The number of marks before a position, which may be the end of the rows."""
        return row.ir.let(U32, select(eq(position, 0), 0, self.through(row.at(position - 1))), "marks")

    def run_begin(self, row: Row) -> Term:
        return self.position(row.ir, self.through(row) - 1)

    def run_end(self, row: Row) -> Term:
        return self.position(row.ir, self.through(row))


class EveryRow(Marks):
    def through(self, row: Row) -> Term:
        return row.index + 1

    def position(self, ir: Builder, number: Term) -> Term:
        return ir.let(U32, number, "at")

    def before(self, row: Row, position: Term) -> Term:
        return position


class FirstRow(Marks):
    def __init__(self, extent: Extent) -> None:
        self._extent = extent

    def through(self, row: Row) -> Term:
        return literal(1, U32)

    def position(self, ir: Builder, number: Term) -> Term:
        return ir.let(U32, select(eq(number, 0), 0, row_count(ir, self._extent)), "at")

    def run_begin(self, row: Row) -> Term:
        return zero(U32)


class FlaggedRows(Marks):
    """The rows at which a program's condition holds. They are counted and listed only if that was asked for in time."""

    flags: Scratch

    def __init__(self, row: Row, extent: Extent, holds: Term) -> None:
        self._extent, self._room = extent, padded(extent.rows + 1)
        self.flags, self._counts, self._positions = (Scratch(size * self._room) for size in (1, 4, 4))
        self._asked: set[Scratch] = set()
        self._is_launched = False
        row.ir.store(row.ir.array("flags", U8, self.flags, self._room), row.index, holds)

    def through(self, row: Row) -> Term:
        return row.load("marks", U32, self._ask(self._counts))

    def position(self, ir: Builder, number: Term) -> Term:
        return ir.let(U32, load(ir.array("positions", U32, self._ask(self._positions), self._room), number), "at")

    def _ask(self, memory: Scratch) -> Scratch:
        assert memory in self._asked or not self._is_launched
        self._asked.add(memory)
        return memory

    def launch(self, plan: PlanBuilder) -> None:
        self._is_launched = True
        if self._asked:
            positions = self._positions if self._positions in self._asked else None
            count_flags(plan, self._extent, self.flags, self._counts, positions)
