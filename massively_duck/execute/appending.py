"""Writes the rows of pipelines one after another, in as much room as they turn out to need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from massively_duck.devices.memory import Buffer
from massively_duck.execute.run import Run
from massively_duck.kernels.code import Weight
from massively_duck.kernels.conditionals import common_form, conform
from massively_duck.kernels.dependencies import Dependencies
from massively_duck.kernels.pipeline import MAX_ROWS, Extent, Pipeline, Row
from massively_duck.kernels.row_program import RowProgram
from massively_duck.kernels.temporaries import Temporary
from massively_duck.kernels.values import Value
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Ref

T = TypeVar("T")

# The room for a first try, whose only loss when it is too small is running the kernel twice.
_LEAST_ROOM, _MOST_ROOM = 2**10, 2**20


class Branch(NamedTuple):
    pipeline: Pipeline
    columns: Sequence[Ref]


class Cursor(NamedTuple):
    """A branch's kernel, standing at a row whose values are known and which has room at `position`."""

    row: Row
    values: list[Value]
    position: str


def append(
    run: Run,
    branches: Sequence[Branch],
    expected: float,
    write: Callable[[list[Cursor], int], T],
    fits: Callable[[T], bool] = lambda written: True,
) -> tuple[T, Extent]:
    """`write` is given a cursor for each branch and the room in rows. It is called again until all fits."""
    room = sum(branch.pipeline.extent.rows for branch in branches)
    if any(branch.pipeline.steps for branch in branches):
        guess = int(min(max(2 * expected, _LEAST_ROOM), _MOST_ROOM))
        room = guess if any(branch.pipeline.expands for branch in branches) else min(room, guess)
    for _ in run.attempts():
        counter = run.counters(2)
        programs = [RowProgram(run, branch.pipeline) for branch in branches]
        cursors = [_advance(p, branch.columns, counter, room) for p, branch in zip(programs, branches, strict=True)]
        written = write(cursors, room)
        for program in programs:
            run.launch(program, "append")
        rows, carry = run.read(counter)
        if carry or rows > MAX_ROWS:
            raise NotAccelerated("too_large", "An intermediate result has more than 2^32 rows.")
        if fits(written) and rows <= room:
            break
        room = max(room, rows)
    return written, Extent(rows, counter)


def _advance(program: RowProgram, columns: Sequence[Ref], counter: Buffer, room: int) -> Cursor:
    code = program.code
    code.weigh(Weight.HEAVY)
    values, pointer = program.row.evaluate_all(columns), code.pointer("appended", "u64", counter, 1)
    if program.pipeline.expands:
        position = code.define("const u64", f"atomicAdd({pointer}, 1ull)", "position")
    else:
        code.include("append")
        program.before_sink.append(f"u64 next = reserve({pointer}, keep.count());")
        position = code.define("const u64", "next++", "position")
    code.open(f"if ({position} < {code.scalar('room', 'u32', room)})")
    return Cursor(program.row, values, position)


def store(run: Run, branches: Sequence[Branch], columns: Sequence[Ref], expected: float) -> Pipeline:
    """A pipeline over the branches' rows, written out on the device."""

    def write(cursors: list[Cursor], room: int) -> list[Temporary]:
        stored = []
        for values in zip(*(cursor.values for cursor in cursors), strict=True):
            if len(values) > 1:
                form = common_form(values)
                values = tuple(
                    replace(
                        form, text=cursor.row.code.let(form.ctype, conform(cursor.row, value, form)), null=value.null
                    )
                    for cursor, value in zip(cursors, values, strict=True)
                )
            stored.append(Temporary(cursors[0].row.code, values[0], any(value.nullable for value in values), room))
            for cursor, value in zip(cursors, values, strict=True):
                stored[-1].write(cursor.row.code, cursor.position, value)
        return stored

    stored, extent = append(run, branches, expected, write)
    readers = {ref: column.read for ref, column in zip(columns, stored, strict=True)}
    return Pipeline(extent, readers, dependencies=Dependencies.of_source(columns, []))


def materialise(run: Run, pipeline: Pipeline, columns: Sequence[Ref], expected: float) -> Pipeline:
    """The same rows with no steps left, so that each has a number of its own."""
    return replace(store(run, [Branch(pipeline, columns)], columns, expected), dependencies=pipeline.dependencies)
