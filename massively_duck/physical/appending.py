"""Writes the rows of pipelines one after another, into room that a guard watches."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from massively_duck.codegen.dependencies import Dependencies
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import ROW, U32, U64, Effect, Term
from massively_duck.codegen.pipeline import MAX_ROWS, Extent, Pipeline
from massively_duck.codegen.row_program import RowProgram
from massively_duck.codegen.scalar.conditionals import common_form, conform
from massively_duck.codegen.temporaries import Temporary
from massively_duck.physical.builder import PlanBuilder
from massively_duck.plan.expressions import Ref

# Unused room costs nothing but memory, while too little costs a second plan and a second run.
_SPARE_ROWS, _GUESSED_BYTES_A_ROW = 2**16, 64
# Later strategies follow the expected rows, so a count this many times off is planned for, unless both are few.
_MISESTIMATE, _FEW_ROWS = 4, 2**14


class Branch(NamedTuple):
    pipeline: Pipeline
    columns: Sequence[Ref]


class Cursor(NamedTuple):
    """A branch's kernel, standing at a row which has room at `position`."""

    program: RowProgram
    position: Term


def open_output(
    plan: PlanBuilder, site: Hashable, pipelines: Sequence[Pipeline], estimate: float, is_read: bool = True
) -> tuple[list[Cursor], Extent]:
    """A cursor for each pipeline, and the rows that they will write. `is_read` says that kernels will read those."""
    room = sum(pipeline.extent.rows for pipeline in pipelines)
    suited = 0.0, math.inf
    if any(pipeline.steps for pipeline in pipelines):
        seen, most_guessed = plan.feedback.count(site), plan.target.largest_table_bytes // _GUESSED_BYTES_A_ROW
        spare = min(_SPARE_ROWS, most_guessed // 8)
        wanted = min(2 * estimate + spare, most_guessed) if seen is None else seen * plan.headroom + spare // 16
        room = min(int(wanted) + 1, MAX_ROWS if any(pipeline.expands for pipeline in pipelines) else room)
    if is_read:
        rows = plan.expected(site, min(estimate, room))
        suited = rows / _MISESTIMATE if rows > _FEW_ROWS else 0, max(rows * _MISESTIMATE, _FEW_ROWS)
    extent = Extent(min(room, MAX_ROWS), plan.guard(site, "rows", min(room, MAX_ROWS), suited))
    return [_cursor(RowProgram(plan, pipeline), extent, len(pipelines) == 1) for pipeline in pipelines], extent


def _cursor(program: RowProgram, extent: Extent, is_alone: bool) -> Cursor:
    """Rows that all pass keep their order, as a window's mostly do in DuckDB."""
    ir = program.ir
    ir.treat_as(Effect.HEAVY)
    counter = ir.array("appended", U64, extent.counted, 1)
    if program.pipeline.expands:
        position = ir.once(intrinsic("take_position", counter), "position")
    else:
        program.reserves = counter
        position = ir.once(intrinsic("next_position"), "position")
        position = ROW if is_alone and not program.pipeline.steps else position
    ir.open_if(position < ir.scalar("room", U32, extent.rows))
    return Cursor(program, position)


def store(
    plan: PlanBuilder, site: Hashable, branches: Sequence[Branch], columns: Sequence[Ref], estimate: float
) -> Pipeline:
    """A pipeline over the branches' rows, written out on the device."""
    cursors, extent = open_output(plan, site, [branch.pipeline for branch in branches], estimate)
    stored = []
    for refs in zip(*(branch.columns for branch in branches), strict=True):
        values = tuple(cursor.program.row.evaluate(ref) for cursor, ref in zip(cursors, refs, strict=True))
        if len(values) > 1:
            form = common_form(values)
            values = tuple(
                replace(form, term=program.ir.let(form.kind, conform(program.row, value, form)), null=value.null)
                for (program, _), value in zip(cursors, values, strict=True)
            )
        stored.append(Temporary(values[0], any(value.nullable for value in values), extent.rows))
        for cursor, value in zip(cursors, values, strict=True):
            stored[-1].write(cursor.program.ir, cursor.position, value)
    steps = [plan.launch(cursor.program, "append", f"store (room for {extent.rows:,})") for cursor in cursors]
    readers = {ref: column.read for ref, column in zip(columns, stored, strict=True)}
    label = f"rows of {', '.join(map(str, steps))}"
    return Pipeline(extent, readers, (label,), dependencies=Dependencies.of_source(columns, []))


def materialise(
    plan: PlanBuilder, site: Hashable, pipeline: Pipeline, columns: Sequence[Ref], estimate: float
) -> Pipeline:
    """The same rows with no steps left, so that each has a number of its own."""
    stored = store(plan, site, [Branch(pipeline, columns)], columns, estimate)
    return replace(stored, dependencies=pipeline.dependencies)
