"""Rows on their way between stages: their Arrow types, and their division by key.

A column travels in its `SqlType.arrow`. In repartitioned rows, a signed integer or a decimal travels instead as its
physical values, in the narrowest integers that hold them. An engine loads those as they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.engine.decoding import convert
from massively_duck.plan.arrays import INT128, to_arrow, validity
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.types import BIGINT, SqlType
from massively_duck.sources.batches import BATCH_ROWS
from massively_duck.storage.encoding.unpack import as_arrow, as_numpy, physical_values, scratch, valid_rows

# Kernels or DuckDB may give these in another Arrow type than `SqlType.arrow`.
_SPELT_OTHERWISE = ("VARCHAR", "ENUM", "UUID", "TIMESTAMPTZ")

_WIDTHS = [np.iinfo(f"i{size}") for size in (1, 2, 4, 8)]

# Odd, and unlike the multipliers of kernels' and DuckDB's hash tables, whose slots a partition's keys must still fill.
_MULTIPLIER = np.uint64(0xA24BAED4963EE407)


def column_names(count: int) -> list[str]:
    return [f"c{place}" for place in range(count)]


def as_exchanged(rows: pa.Table, types: Sequence[SqlType], threads: int) -> pa.Table:
    """A stage's rows with each column in its `SqlType.arrow`, so that any two workers' tables can be joined."""
    columns = [_as_type(column, kind, threads) for column, kind in zip(rows.columns, types, strict=True)]
    return pa.Table.from_arrays(columns, column_names(len(types)))


def is_its_own_hash(kind: SqlType) -> bool:
    """Whether equal values have equal bits, of which the lowest 64 tell most apart."""
    return kind.is_exact_number or kind.is_timestamp or kind.name in ("BOOLEAN", "DATE", "TIME")


def narrowed(array: pa.Array) -> pa.Array:
    if not (pa.types.is_signed_integer(array.type) or pa.types.is_decimal(array.type)):
        return array
    values = np.ascontiguousarray(_lowest_words(array))
    low, high = values.min(), values.max()
    if pa.types.is_decimal(array.type):
        upper = as_numpy(array, INT128)["high"]
        if np.count_nonzero(upper if low >= 0 else upper != values >> 63):
            return array
    dtype = next(width.dtype for width in _WIDTHS if width.min <= low and high <= width.max)
    return _like(array, values.astype(dtype, copy=False), pa.from_numpy_dtype(dtype))


def widened(rows: pa.Table, types: Sequence[pa.DataType]) -> pa.Table:
    """With its narrowed columns in these types."""

    def widen(array: pa.Array, target: pa.DataType) -> pa.Array:
        if not pa.types.is_decimal(target):
            return array.cast(target)
        words, values = scratch(len(array), INT128), _lowest_words(array)
        words["low"], words["high"] = values, values >> 8 * values.itemsize - 1
        return _like(array, words, target)

    columns = [
        column if column.type == target else pa.chunked_array([widen(each, target) for each in column.chunks], target)
        for column, target in zip(rows.columns, types, strict=True)
    ]
    return pa.Table.from_arrays(columns, rows.column_names)


def concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    """Each column takes the widest of the types in which it has come."""
    first, *others = [table for table in tables if table.num_rows] or tables[:1]
    if all(table.schema == first.schema for table in others):
        return pa.concat_tables([first, *others])
    spellings = zip(*(table.schema.types for table in (first, *others)), strict=True)
    widest = [max(kinds, key=lambda kind: kind.bit_width) if len(set(kinds)) > 1 else kinds[0] for kinds in spellings]
    return pa.concat_tables([widened(table, widest) for table in (first, *others)])


def split(rows: pa.RecordBatch, keys: Sequence[pa.Array], partitions: int) -> list[pa.Table]:
    """Rows with equal keys go to the same partition, in their order. Each key is its own hash, in any width."""
    mixed = scratch(rows.num_rows, np.dtype("u8"))
    mixed.fill(0)
    for key in keys:
        words, valid = _lowest_words(key), valid_rows(key)
        np.add(mixed, words if valid is None else words * valid, out=mixed, dtype="u8", casting="unsafe")
        mixed *= _MULTIPLIER
        # Without a second round, keys at certain strides would crowd into one partition.
        halves = mixed.view("u4")
        halves[0::2] ^= halves[1::2]
        mixed *= _MULTIPLIER
    targets = np.multiply(mixed.view("u2")[3::4], partitions, dtype="u4") >> 16
    targets = targets.astype(np.min_scalar_type(partitions))
    order = np.argsort(targets, kind="stable")
    ends = np.searchsorted(targets, np.arange(1, partitions, dtype=targets.dtype), sorter=order)
    return [pa.Table.from_batches([rows.take(as_arrow(part))]) for part in np.split(order, ends)]


def _as_type(column: pa.ChunkedArray, kind: SqlType, threads: int) -> pa.ChunkedArray:
    if column.type == kind.arrow:
        return column
    if kind.name not in _SPELT_OTHERWISE:
        raise NotAccelerated("render", f"A stage gave {column.type} in place of {kind.sql}.")
    if kind.name == "UUID":
        parts = [to_arrow(physical_values(part, kind), _nulls(part), kind) for part in column.chunks if len(part)]
        return pa.chunked_array(parts, kind.arrow)
    return convert([column], [kind.arrow], BATCH_ROWS, threads)[0]


def _lowest_words(array: pa.Array) -> NDArray[Any]:
    """The physical values, of which only the lower half if they have 128 bits."""
    values = physical_values(array, BIGINT)
    return values.view("i8")[0::2] if values.dtype == INT128 else values


def _like(array: pa.Array, values: NDArray[Any], arrow_type: pa.DataType) -> pa.Array:
    """Other values, with the same NULLs."""
    return pa.Array.from_buffers(arrow_type, len(array), [validity(_nulls(array)), pa.py_buffer(values)])


def _nulls(array: pa.Array) -> NDArray[np.bool_] | None:
    valid = valid_rows(array)
    return None if valid is None else ~valid
