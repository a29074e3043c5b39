"""A result's way from the region that its last kernel wrote to an Arrow table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.devices.memory import Buffer
from massively_duck.engine.workspace import SMALL_RESULT_BYTES, Workspace
from massively_duck.physical.plan import ResultColumn, ResultRegion
from massively_duck.plan.arrays import to_arrow, validity

Bytes = NDArray[np.uint8]

# More rows than this keep their strings as codes, by which they are sorted. Only those that a LIMIT leaves are decoded.
_FEW_ROWS = 512


def spans_of(result: ResultRegion, rows: int, heap_used: int) -> Iterator[tuple[int, int]]:
    """The start and size of each stretch of the region that was written."""
    if result.heap_used is not None:
        yield result.heap_start, heap_used
    for column in result.columns:
        yield column.start, rows * column.dtype.itemsize
        if column.nulls_start is not None:
            yield column.nulls_start, rows


def small_result(result: ResultRegion, region: Bytes, rows: int, heap_used: int) -> pa.Table:
    """Its bytes are copied, because the next query overwrites them."""
    return table_of(result, [region[at : at + size].copy() for at, size in spans_of(result, rows, heap_used)], rows)


def read_large_result(
    result: ResultRegion, workspace: Workspace, region: Buffer, rows: int, heap_used: int
) -> pa.Table:
    """Reads back just what was written, which may be far less than there was room for."""
    spans, stream, parts, used = list(spans_of(result, rows, heap_used)), workspace.stream, [], 0
    is_small = sum(size for _, size in spans) <= SMALL_RESULT_BYTES
    for start, size in spans:
        parts.append(workspace.inbox[used : used + size] if is_small else workspace.device.staging(size))
        stream.read_into(parts[-1], region.slice(start, size))
        used += size
    stream.synchronize()
    return table_of(result, [part.copy() for part in parts] if is_small else parts, rows)


def table_of(result: ResultRegion, parts: Sequence[Bytes], rows: int) -> pa.Table:
    remaining = iter(parts)
    heap = None if result.heap_used is None else pa.py_buffer(next(remaining))
    arrays = [
        _array(column, next(remaining), None if column.nulls_start is None else next(remaining), rows, heap)
        for column in result.columns
    ]
    return pa.Table.from_arrays(arrays or [pa.nulls(rows, pa.bool_())], [f"c{i}" for i in range(len(arrays) or 1)])


def _array(column: ResultColumn, values: Bytes, nulls: Bytes | None, rows: int, heap: pa.Buffer | None) -> pa.Array:
    if column.type.name != "VARCHAR":
        return to_arrow(values.view(column.dtype), nulls, column.type)
    if column.dictionary is None:
        return pa.Array.from_buffers(pa.string_view(), rows, [validity(nulls), pa.py_buffer(values), heap])
    codes = pa.Array.from_buffers(pa.int32(), rows, [validity(nulls), pa.py_buffer(values)])
    if rows < _FEW_ROWS:
        return column.dictionary.take(codes)
    return pa.DictionaryArray.from_arrays(codes, column.dictionary, safe=False)
