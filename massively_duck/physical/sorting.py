"""Sorting a pipeline's rows by the digits of an order."""

from __future__ import annotations

import math
from collections.abc import Sequence

from massively_duck.codegen.arguments import Scratch
from massively_duck.codegen.builder import Builder
from massively_duck.codegen.ir import ROW, TRUE, U32, U64, Term, Type, load, select
from massively_duck.codegen.keys import MAX_PACKED, Digit, positional
from massively_duck.codegen.pipeline import Extent, Pipeline
from massively_duck.codegen.row_program import RowProgram
from massively_duck.codegen.values import unsigned_kind
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.plan import SortStep

_WARP = 32


def row_count(ir: Builder, extent: Extent) -> Term:
    room = ir.scalar("rows", U32, extent.rows, of=extent)
    if extent.counted is None:
        return room
    counted = ir.let(U32, load(ir.array("counted", U32, extent.counted, 1), 0), "rows")
    return ir.let(U32, select(counted < room, counted, room), "rows")


def striped_program(plan: PlanBuilder, source: Pipeline) -> RowProgram:
    """A program over rows with no steps, in which a warp's lanes stand at consecutive rows instead of whole tiles.

    That coalesces the reads and writes of a loop which waits for a random read in each turn.
    """
    program, shape = RowProgram(plan, source), plan.target.shape
    program.keeps_tiles = True
    if shape.threads > 1:
        ir, stripe = program.ir, _WARP * shape.tile
        first = ir.let(U32, ROW - ROW % stripe, "at")
        striped = first + ROW % shape.tile * _WARP + ROW / shape.tile % _WARP
        is_whole = first + stripe <= row_count(ir, source.extent)
        program.row = program.row.at(ir.let(U32, select(is_whole, striped, ROW), "at"))
    return program


def _in_words(ir: Builder, digits: Sequence[Digit], may_split: bool) -> list[list[Digit]]:
    """Digits in words of 64 bits. A digit that is split fills one word with its upper bits."""
    words: list[list[Digit]] = []
    for digit, radix in digits:
        room = MAX_PACKED // math.prod(each for _, each in words[-1]) if words else 0
        if radix <= room:
            words[-1].append((digit, radix))
        elif may_split and room > 1:
            bits = (radix - 1).bit_length() - (room.bit_length() - 1)
            whole, shift = digit.to(U64), ir.scalar("shift", U32, bits)
            words[-1].append((whole >> shift, ((radix - 1) >> bits) + 1))
            words.append([(whole - (whole >> shift << shift), 1 << bits)])
        else:
            words.append([(digit, radix)])
    return words


class Sorter:
    """Sorts the rows where `live` holds by their digits, ties in row order. The other rows come last.

    If the digits fit in one word and no row numbers are asked for, there is no order to read, and the sort moves half
    as much or less.
    """

    def __init__(self, program: RowProgram, digits: Sequence[Digit], live: Term = TRUE, *, with_order: bool) -> None:
        ir, extent = program.ir, program.pipeline.extent
        self.rows, self._counted = extent.rows, extent.counted
        words = min((_in_words(ir, digits, may_split) for may_split in (False, True)), key=len)
        self.unit = math.prod(radix for _, radix in words[0][1:])
        self._words: list[tuple[Type, Scratch]] = []
        for word in words:
            kind = unsigned_kind(min(math.prod(radix for _, radix in word), MAX_PACKED))
            keys, number = Scratch(kind.size * self.rows, fill=0xFF), positional(ir, word)
            with ir.only_if(live):
                ir.store(ir.array("sorted", kind, keys, self.rows), program.row.number, number)
            self._words.append((kind, keys))
        self._kind, self._leading = self._words[0]
        self.has_order = with_order or len(words) > 1
        self._order: Scratch | None = None

    def sort(self, plan: PlanBuilder) -> None:
        """Follows the launch of the program. It is one stable sort a word, least significant first."""
        for kind, words in reversed(self._words):
            self._leading = words if self._order is None else self._gather(plan, kind, words)
            moved = Scratch(8 * self.rows) if self.has_order else None
            plan.steps.append(SortStep(self._leading, kind, self.rows, self._counted, moved))
            if moved is not None and self._order is not None:
                earlier, self._order = self._order, moved
                moved = self._gather(plan, U64, earlier)
            self._order = moved

    def _gather(self, plan: PlanBuilder, kind: Type, values: Scratch) -> Scratch:
        """The values in the present order. Past the rows that were counted, keys must still come last."""
        result = Scratch(values.nbytes, fill=None if self._counted is None else 0xFF)
        program = striped_program(plan, Pipeline(Extent(self.rows, self._counted), {}))
        ir = program.ir
        target, source = (ir.array("words", kind, memory, self.rows) for memory in (result, values))
        ir.store(target, program.row.index, load(source, self.row_at(ir, program.row.index)))
        plan.launch(program, "gather", "gather in sorted order")
        return result

    def leading(self, ir: Builder) -> Term:
        return ir.array("sorted", self._kind, self._leading, self.rows)

    def row_at(self, ir: Builder, position: Term) -> Term:
        return load(ir.array("order", U64, self._order, self.rows), position)
