"""The last kernel of a fragment, which writes its rows in Arrow's own layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from massively_duck.codegen.arguments import Counter, Scratch
from massively_duck.codegen.exact import within
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import U8, U32, U64, U128, UNSIGNED, Term, Type, select, view
from massively_duck.codegen.pipeline import Pipeline
from massively_duck.codegen.values import Integer, Real, Text, Value, dictionary_of
from massively_duck.physical.appending import open_output
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.feedback import MAX_HEAP_BYTES
from massively_duck.physical.plan import ResultColumn, ResultRegion
from massively_duck.plan.arrays import INT128, physical_dtype
from massively_duck.plan.expressions import Ref

_LEAST_HEAP_BYTES, _GUESSED_STRING_BYTES = 2**14, 64
_DECIMAL_LIMITS = (1 - 10**38, 10**38 - 1)


def _aligned(nbytes: float) -> int:
    return -(-int(nbytes) // 16) * 16


def deliver(plan: PlanBuilder, pipeline: Pipeline, columns: Sequence[Ref], estimate: float) -> ResultRegion:
    ((program, position),), extent = open_output(plan, "result", [pipeline], estimate, is_read=False)
    ir, room, memory, heap_used = program.ir, extent.rows, Scratch(0), Counter()
    region, heap_start, heap_bytes = ir.array("region", U8, memory), ir.blank("start", U64), ir.blank("heap", U32)

    def reserve(kind: Type) -> tuple[int, Term]:
        start, memory.nbytes = memory.nbytes, memory.nbytes + _aligned(room * kind.size)
        return start, view(region, ir.scalar("start", U64, start), kind)

    described, texts = [], 0
    # Each value is stored as soon as it is known, so that a wide result needs few registers.
    for ref in columns:
        value = program.row.evaluate(ref)
        dtype = _dtype(value)
        if isinstance(value, Text):
            start, views = reserve(U128)
            heap = view(region, heap_start, U8), heap_bytes, ir.array("used", U64, heap_used, 1)
            ir.do(intrinsic("write_view", views, position, value.term, *heap))
            texts += 1
        else:
            if isinstance(value, Integer) and ref.type.name == "HUGEINT":
                value = within(ir, value, _DECIMAL_LIMITS)
            start, array = reserve(value.kind if isinstance(value, Real) else UNSIGNED[dtype.itemsize])
            ir.store(array, position, select(value.null, 0, value.term))
        nulls_start = None
        if value.nullable:
            nulls_start, nulls = reserve(U8)
            ir.store(nulls, position, value.null)
        described.append(ResultColumn(ref.type, dtype, start, nulls_start, dictionary_of(value)))
    columns_bytes = memory.nbytes
    if texts:
        guess = min(texts * room * _GUESSED_STRING_BYTES, plan.target.largest_table_bytes)
        wanted = max(plan.expected("heap", guess) * plan.headroom, _LEAST_HEAP_BYTES)
        capacity = min(_aligned(wanted), MAX_HEAP_BYTES)
        ir.arguments[heap_start], ir.arguments[heap_bytes] = columns_bytes, capacity
        memory.nbytes += capacity
        plan.guard("heap", "bytes", capacity, counter=heap_used)
    plan.launch(program, "append", f"result (room for {room:,})")
    assert extent.counted is not None
    return ResultRegion(memory, tuple(described), extent.counted, columns_bytes, heap_used if texts else None)


def _dtype(value: Value) -> np.dtype[Any]:
    if value.type.name != "VARCHAR":
        return physical_dtype(value.type)
    return INT128 if isinstance(value, Text) else np.dtype("i4")
